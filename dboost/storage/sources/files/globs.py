"""Matching a glob, on any file system."""

import re
from fnmatch import fnmatchcase
from glob import escape, has_magic
from posixpath import basename
from typing import Any

from fsspec.utils import glob_translate

from dboost.storage.locations import Location

Listing = dict[str, dict[str, Any]]
"""This has fsspec's details of some files and folders, by path."""


def split_glob(location: Location) -> tuple[str, str]:
    """Split a path before its first wildcard. Brackets are no wildcard in the name of a folder that exists."""
    names = location.path.split("/")
    for index, name in enumerate(names):
        if has_magic(name) and not ("[" in name and location.filesystem.isdir("/".join(names[: index + 1]))):
            return "/".join(names[:index]), "/".join(names[index:]).rstrip("/")
    return location.path, ""


def match_glob(folder: Location, pattern: str) -> Listing:
    """Return what matches the pattern below the folder."""
    if folder.is_local:
        return dict(folder.filesystem.glob(escape(folder.child("").path) + pattern, detail=True))
    # The glob of fsspec passes over a folder whose listing fails, and its rows would be lost unseen.
    try:
        return _match_at_any_depth(folder, pattern) if "**" in pattern else _match_names(folder, pattern)
    except FileNotFoundError:
        return {}


def _match_names(folder: Location, pattern: str) -> Listing:
    name, _, rest = pattern.partition("/")
    matches = {path: info for path, info in folder.children().items() if fnmatchcase(basename(path), name)}
    if not rest:
        return matches
    folders = [folder.at(path) for path, info in matches.items() if info["type"] == "directory"]
    return {path: info for below in folders for path, info in match_glob(below, rest).items()}


def _match_at_any_depth(folder: Location, pattern: str) -> Listing:
    """An object whose name ends with a slash only marks a folder."""
    matches = re.compile(re.escape(folder.child("").path) + glob_translate(pattern)).match
    found = folder.filesystem.find(folder.path, withdirs=True, detail=True)
    return {path: info for path, info in found.items() if matches(path) and not path.endswith("/")}
