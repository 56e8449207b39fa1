"""Finding the files and stores that a path, folder or glob stands for, in natural order."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from glob import has_magic
from itertools import takewhile
from typing import Any

from dboost.errors import DataError, suggestion
from dboost.storage.sources.locations import Location
from dboost.storage.sources.pieces import Entry, StoredFormat
from dboost.training.source import natural_key

Match = tuple[StoredFormat, Entry]
_Listing = dict[str, dict[str, Any]]


def find_entries(location: Location, formats: Sequence[StoredFormat]) -> list[Match]:
    """Return each file or store at or below `location`, with the format that reads it."""
    with location.reading("data"):
        root, listing = _expand(location)
        if root not in listing or _is_folder(location, listing[root]):
            _refuse_fragment(location, root, formats)
        found = list(_walk(location, listing, root, formats))
    if not found:
        raise DataError(
            f"{location.name} holds no data files. Names that start with '_' or '.' are not data."
        )
    return found


def missing_path(location: Location) -> DataError:
    return DataError(f"{location.name} does not exist.{_nearest(location)}")


def _expand(location: Location) -> tuple[str, _Listing]:
    """Return the deepest path that the user spelled out, and what the location matches."""
    try:
        return location.path, {location.path: location.filesystem.info(location.path)}
    except FileNotFoundError:
        if not has_magic(location.name):
            raise missing_path(location) from None
    root = "/".join(takewhile(lambda name: not has_magic(name), location.path.split("/")))
    matches = {
        path: info
        for path, info in location.filesystem.glob(location.path, detail=True).items()
        if path != root and not any(map(_is_hidden, path[len(root) :].split("/")))
    }
    if not matches:
        raise DataError(f"No file matches {location.name}.{_nearest(location.at(root))}")
    # "**" matches a folder as well as its contents, which must not be read twice.
    return root, {path: info for path, info in matches.items() if not _lies_in_any(path, matches)}


def _refuse_fragment(location: Location, root: str, formats: Sequence[StoredFormat]) -> None:
    """Refuse a glob or folder inside a table that keeps superseded files, under partitions or in "data"."""
    folder = re.sub(r"(/[^/=]+=[^/]*)*/?$", "", root, count=1)
    for path in {folder, folder.removesuffix("/data")} - {"", location.path.rstrip("/")}:
        table = location.at(path)
        # The user may have no right to list the folder above their data.
        with suppress(OSError):
            names = frozenset(map(_last_name, _list(table)))
            if any(candidate.is_indivisible and candidate.recognises(table, names) for candidate in formats):
                raise DataError(
                    f"{location.name} lies in a table that keeps deleted rows. Pass {table.name}."
                )


def _lies_in_any(path: str, folders: _Listing) -> bool:
    return any(path[: slash.start()] in folders for slash in re.finditer("/", path))


def _nearest(location: Location) -> str:
    """Suggest a sibling of the first name in the path that does not exist."""
    parent = location.at(location.path.rstrip("/").rpartition("/")[0])
    # A hint must never replace the error that it decorates, whatever the file system raises.
    with suppress(Exception):
        if not parent.path or parent.path.endswith("/") or location.filesystem.exists(location.path):
            return ""
        if not location.filesystem.exists(parent.path):
            return _nearest(parent)
        return suggestion(location.base_name, (parent.at(path).base_name for path in _list(parent)))
    return ""


def _walk(origin: Location, listing: _Listing, root: str, formats: Sequence[StoredFormat]) -> Iterator[Match]:
    for path in sorted(listing, key=natural_key):
        location = origin.at(path)
        children = _list(location) if _is_folder(location, listing[path]) else None
        names = None if children is None else frozenset(map(_last_name, children))
        reader = next((candidate for candidate in formats if candidate.recognises(location, names)), None)
        if reader is not None:
            yield reader, Entry(location, root)
        elif children:
            visible = {child: info for child, info in children.items() if not _is_hidden(_last_name(child))}
            yield from _walk(origin, visible, root, formats)


def _list(folder: Location) -> _Listing:
    # File systems remember listings, and a remembered one hides files that were added since.
    folder.filesystem.invalidate_cache(folder.path)
    listing = {info["name"].rstrip("/"): info for info in folder.filesystem.ls(folder.path, detail=True)}
    listing.pop(folder.path.rstrip("/"), None)
    return listing


def _is_folder(location: Location, info: dict[str, Any]) -> bool:
    if info["type"] in ("file", "directory"):
        return bool(info["type"] == "directory")
    return bool(location.filesystem.isdir(location.path))


def _last_name(path: str) -> str:
    return path.rpartition("/")[2]


def _is_hidden(name: str) -> bool:
    # A partition column's name may start with "_". Hadoop marks folders on S3 with empty "_$folder$" files.
    return name.startswith(".") or (name.startswith("_") and "=" not in name) or name.endswith("_$folder$")
