"""Telling that stored data has changed, from sizes and modification times or ETags."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from dboost.errors import DataError
from dboost.storage.locations import Location
from dboost.storage.sources.core.checksums import digest

# File systems differ in what they call a file's version. Those that follow the content come first.
_VERSION_KEYS = ("ETag", "etag", "mtime", "LastModified", "last_modified", "Last-Modified")


class Stamp(NamedTuple):
    size: int | None
    version: str


def file_stamp(file: Location) -> Stamp:
    if file.is_local:
        status = os.stat(file.path)
        return Stamp(status.st_size, str(status.st_mtime_ns))
    return _stamp(file.filesystem.info(file.path))


def tree_stamp(root: Location) -> str:
    """Return a digest of the size and version of every file at or below `root`. On the web, it must be a file."""
    if root.is_web:
        return digest([file_stamp(root)])
    files = root.filesystem.find(root.path, detail=True)
    return digest((path.removeprefix(root.path), _stamp(files[path])) for path in sorted(files))


def quick_tree_stamp(root: Location) -> str:
    """Do as `tree_stamp` does, several times as fast on a local disk. The digest differs, and is never stored."""
    if not root.is_local or not os.path.isdir(root.path):
        return tree_stamp(root)
    folders, stamps = [root.path], []
    for folder in folders:
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                else:
                    with suppress(FileNotFoundError):  # It is a broken link, or has just gone.
                        stamps.append((entry.path, entry.stat().st_size, entry.stat().st_mtime_ns))
    return digest(sorted(stamps))


def changed(name: str) -> DataError:
    return DataError(
        f"{name} has changed since it was opened. Leave the data as it is while a job runs, and give any "
        "copies on workers the same modification times."
    )


def _stamp(info: Mapping[str, Any]) -> Stamp:
    return Stamp(info.get("size"), next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), ""))
