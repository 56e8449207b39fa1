"""Finding the files and stores that a path, folder or glob stands for, in natural order."""

import os
import re
from collections.abc import Container, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from glob import has_magic
from itertools import takewhile
from posixpath import basename
from typing import Any

from dboost.errors import DataError, suggestion
from dboost.storage.locations import Location
from dboost.storage.remote.web import is_page
from dboost.storage.sources.core.pieces import Entry, StoredFormat
from dboost.storage.sources.files.globs import Listing, match_glob, split_glob
from dboost.training.protocol.source import natural_key

Match = tuple[StoredFormat, Entry]
_LISTING_THREADS = 16


@dataclass(frozen=True)
class Search:
    """A folder in which whatever matches a glob is taken for data."""

    folder: str
    pattern: str = "*"

    @classmethod
    def of(cls, name: str) -> "Search":
        """Split the name of a folder or a glob at its first wildcard."""
        folder = _before_wildcards(name)
        return cls(folder or "/", name[len(folder) :].strip("/") or "*")


def find_entries(
    locations: Sequence[Location], formats: Sequence[StoredFormat]
) -> tuple[list[Match], list[Search]]:
    """Return each file or store at or below `locations` with the format that reads it, and where it looked."""
    found: list[Match] = []
    searches: list[Search] = []
    fragments: list[Location] = []
    for location in locations:
        with location.reading("data"):
            root, listing = _expand(location, formats)
            if root not in listing:
                searches.append(Search(location.at(root or "/").name, location.path[len(root) :].strip("/")))
            # One file is read as it is. Several may be a glob that the shell has expanded.
            if len(locations) > 1 or root not in listing or _is_folder(location, listing[root]):
                fragments += map(location.at, listing)
            matches = list(_walk(location, listing, root, formats, searches))
        if not matches:
            raise DataError(
                f"{location.name} holds no data files. Names that start with '_' or '.' are not data."
            )
        found += matches
    _refuse_fragments(fragments, formats)
    return found, searches


def missing_path(location: Location) -> DataError:
    return DataError(f"{location.name} does not exist.{_nearest(location)}")


def _expand(location: Location, formats: Sequence[StoredFormat]) -> tuple[str, Listing]:
    """Return the deepest path that the user spelled out, and what the location matches."""
    with suppress(FileNotFoundError):
        return location.path, {location.path: _details(location, formats)}
    root, pattern = split_glob(location) if has_magic(location.name) else (location.path, "")
    if not pattern:
        raise missing_path(location)
    matches = {
        path: info
        for path, info in match_glob(location.at(root), pattern).items()
        if path != root and not any(map(is_hidden, path[len(root) :].split("/")))
    }
    if not matches:
        raise DataError(f"No file matches {location.name}.{_nearest(location.at(root))}")
    # "**" matches a folder as well as its contents, which must not be read twice.
    return root, {path: info for path, info in matches.items() if not _lies_in_any(path, matches)}


def _details(location: Location, formats: Sequence[StoredFormat]) -> dict[str, Any]:
    """A web server may have no page for a store's folder, or any page, and still serve the files in it."""
    try:
        details = dict(location.filesystem.info(location.path))
    except (FileNotFoundError, PermissionError):
        if not _markers_on_the_web(location, formats):
            raise
        return {"type": "directory"}
    is_store = is_page(details) and details["type"] == "file" and _markers_on_the_web(location, formats)
    return {"type": "directory"} if is_store else details


def _markers_on_the_web(folder: Location, formats: Sequence[StoredFormat]) -> Listing:
    """Ask for the files that mark a store, because index pages leave out names that start with a dot."""
    if folder.is_web and "?" not in folder.path:
        for name in sorted((name for known in formats for name in known.markers), reverse=True):
            with suppress(FileNotFoundError, PermissionError):
                if not is_page(details := folder.filesystem.info(path := folder.child(name).path)):
                    return {path: details}
    return {}


def _before_wildcards(path: str) -> str:
    return "/".join(takewhile(lambda name: not has_magic(name), path.split("/")))


def _refuse_fragments(locations: Sequence[Location], formats: Sequence[StoredFormat]) -> None:
    """Refuse files and folders that lie at any depth in a table that keeps the files of deleted rows."""
    above: dict[Location, Location] = {}  # This maps each folder to one of the locations in it.
    row_folders = {name for known in formats for name in known.hidden_row_folders}
    for location in locations:
        for folder in _enclosing_folders(location, above, row_folders):
            above[folder] = location
    advise = partial(_advice_for_fragments, formats)
    with ThreadPoolExecutor(_LISTING_THREADS) as pool:
        apply = map if all(folder.is_local for folder in above) else pool.map
        for (table, location), advice in zip(above.items(), apply(advise, above), strict=True):
            if advice:
                raise DataError(
                    f"{location.name} lies in the table {table.name}, which keeps deleted rows. {advice}"
                )


def _enclosing_folders(
    location: Location, known: Container[Location], row_folders: set[str]
) -> Iterator[Location]:
    """Yield the folders above `location`, up to a known one. A link lies where its target does."""
    while True:
        if location.is_local and (os.path.islink(location.path) or ".." in location.path.split("/")):
            location = location.at(os.path.realpath(location.path))
        # What lies in a hidden folder is no part of a table, unless the table keeps rows there.
        is_apart = is_hidden(name := basename(location.path)) and name not in row_folders
        if is_apart or (location := location.parent).path == "/" or location in known:
            return
        yield location


def _advice_for_fragments(formats: Sequence[StoredFormat], folder: Location) -> str | None:
    """Return the advice of the folder's table format, or None if parts of the folder are safe to read."""
    # The user may have no right to list the folders above their data.
    with suppress(folder.failures, ValueError):
        names = frozenset(folder.child_names())
        tables = (x for x in formats if x.advice_for_fragments and x.recognises(folder, names))
        return next((table.advice_for_fragments for table in tables), None)
    return None


def _lies_in_any(path: str, folders: Listing) -> bool:
    return any(path[: slash.start()] in folders for slash in re.finditer("/", path))


def _nearest(location: Location) -> str:
    """Suggest a sibling of the first name in the path that does not exist."""
    parent = location.parent
    # A hint must never replace the error that it decorates, whatever the file system raises.
    with suppress(Exception):
        if parent.path.endswith("/") or location.filesystem.exists(location.path):
            return ""
        if not location.filesystem.exists(parent.path):
            return _nearest(parent)
        return suggestion(location.base_name, (parent.at(path).base_name for path in parent.children()))
    return ""


def _walk(
    origin: Location, listing: Listing, root: str, formats: Sequence[StoredFormat], searches: list[Search]
) -> Iterator[Match]:
    """Yield the files and stores, and add the folders on the way to `searches`."""
    for path in sorted(listing, key=natural_key):
        location = origin.at(path)
        if location.is_web and re.search("=[^/]*%25[^/]*/", path[len(root) :]):
            raise DataError(
                f"{location.name} lies in a partition folder whose name has a '%', which is not read over HTTP. "
                "Copy the folder to a disk or an object store."
            )
        is_folder = _is_folder(location, listing[path])
        children = (_markers_on_the_web(location, formats) or location.children()) if is_folder else None
        names = None if children is None else frozenset(map(basename, children))
        reader = next((candidate for candidate in formats if candidate.recognises(location, names)), None)
        if reader is not None:
            yield reader, Entry(location, root)
        elif children is not None:
            searches.append(Search(location.name))
            visible = {child: info for child, info in children.items() if not is_hidden(basename(child))}
            yield from _walk(origin, visible, root, formats, searches)


def _is_folder(location: Location, info: dict[str, Any]) -> bool:
    """A link may lead to a folder, and an empty object may stand for one."""
    if info["type"] == "directory" or (info["type"] == "file" and info.get("size") != 0):
        return bool(info["type"] == "directory")
    return bool(location.filesystem.isdir(location.path))


def is_hidden(name: str) -> bool:
    # A partition column's name may start with "_". Hadoop marks folders on S3 with empty "_$folder$" files.
    return name.startswith(".") or (name.startswith("_") and "=" not in name) or name.endswith("_$folder$")
