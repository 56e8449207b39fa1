"""Spill files have no name, so they show only among a process's open files."""

import os
from contextlib import suppress
from pathlib import Path

import pytest


def spilled_bytes(folder, client=None):
    """What this process, or else the workers of `client`, hold open under `folder`."""
    if not Path("/proc/self/fd").is_dir():
        pytest.skip("Only Linux lists open files that have no name.")
    total = 0
    for pid in client.run(os.getpid).values() if client else [os.getpid()]:
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(FileNotFoundError):  # It closed since the listing.
                if descriptor.readlink().is_relative_to(folder):
                    total += descriptor.stat().st_size
    return total
