"""Spill files have no name, so they show only among a process's open files."""

import os
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from faults.remains import nameless_files


def spill_files(folder, pids):
    """A path to each file that these processes hold open under `folder`."""
    if not Path("/proc/self/fd").is_dir():
        pytest.skip("Only Linux lists open files that have no name.")
    return [path for pid in pids for path in nameless_files(pid, folder)]


def spilled_bytes(folder, client=None):
    """What this process, or else the workers of `client`, hold open under `folder`."""
    pids = client.run(os.getpid).values() if client else [os.getpid()]
    total = 0
    for path in spill_files(folder, pids):
        with suppress(FileNotFoundError):  # It closed since the listing.
            total += path.stat().st_size
    return total


def damage_pages(folder, pid):
    """Invert one bit in every 4 KiB that a process has spilled."""
    paths = spill_files(folder, [pid])
    assert paths
    for path in paths:
        content = np.fromfile(path, np.uint8)
        content[7::4096] ^= 1
        with path.open("r+b") as file:
            file.write(content)
