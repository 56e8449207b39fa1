"""Hidden files and folders that hold unfinished output, and the removal of those that killed runs have left.

Such a *partial* is named for the process that made it. On that machine, it counts as abandoned once the process
is gone. Elsewhere, it does once nothing in it has changed for a day, which a live run never lets happen.
"""

import hashlib
import os
import re
import shutil
import socket
import time
import uuid
from contextlib import AbstractContextManager, suppress
from glob import has_magic

import psutil

from dboost.storage.locations import Location
from dboost.storage.repetition import repeating

# The first release did not name the process.
_NAME = re.compile(r"\..+?(\.(?P<machine>[0-9a-f]{16})-(?P<pid>\d{1,9}))?\.[0-9a-f]{12}\.partial")
_ABANDONED_SECONDS, _HEARTBEAT_SECONDS = 24 * 3600, 600
_LONGEST_STEM = 40


def partial_beside(location: Location) -> Location:
    """Return a new hidden name beside `location`, which readers of the folder skip."""
    stem = location.base_name[:_LONGEST_STEM]
    return location.parent.child(f".{stem}.{_machine()}-{os.getpid()}.{uuid.uuid4().hex[:12]}.partial")


def is_partial(name: str) -> bool:
    return name.endswith(".partial") and bool(_NAME.fullmatch(name))


def heartbeat(folder: Location) -> AbstractContextManager[None]:
    """Keep changing a file in this partial folder, so that runs on other machines leave the folder alone."""

    def beat() -> None:
        with suppress(folder.failures):
            folder.filesystem.pipe_file(folder.child("heartbeat").path, b"alive")

    return repeating(beat, _HEARTBEAT_SECONDS, "dboost-heartbeat")


def remove_abandoned(folder: Location) -> None:
    """Remove what killed runs have left in this folder. What cannot be listed or removed stays."""
    with suppress(folder.failures):
        for name in filter(is_partial, folder.child_names()):
            with suppress(folder.failures):
                if _has_lost_its_process(name) or _idle_seconds(folder.child(name)) > _ABANDONED_SECONDS:
                    remove(folder.child(name))


def remove(partial: Location) -> None:
    """Remove as much as can be removed. A link goes, and what it leads to stays."""
    with suppress(partial.failures):
        if not partial.is_local and has_magic(partial.path):  # As a glob, it could match other files.
            for path in partial.filesystem.find(partial.path):
                partial.filesystem.rm_file(path)
        elif not partial.is_local:
            partial.filesystem.rm(partial.path, recursive=True)
        elif os.path.isdir(partial.path) and not os.path.islink(partial.path):
            shutil.rmtree(partial.path, ignore_errors=True)
        else:
            os.remove(partial.path)


def _machine() -> str:
    """Identify the processes that see each other's ids. A host name is not enough: containers share one."""
    marks: list[object] = [socket.gethostname()]
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as file:
        marks += [file.read(), os.readlink("/proc/self/ns/pid")]
    return hashlib.sha256(repr(marks).encode()).hexdigest()[:16]


def _has_lost_its_process(name: str) -> bool:
    match = _NAME.fullmatch(name)
    if match is None or match["machine"] != _machine():
        return False
    with suppress(psutil.Error):
        return psutil.Process(int(match["pid"])).status() == psutil.STATUS_ZOMBIE
    return not psutil.pid_exists(int(match["pid"]))


def _idle_seconds(partial: Location) -> float:
    files = partial.filesystem.find(partial.path) or [partial.path]
    return time.time() - max(float(partial.filesystem.modified(path).timestamp()) for path in files)
