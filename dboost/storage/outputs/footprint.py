"""What a job reads, and the checks that keep its outputs away from that."""

import os
import re
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from fsspec.utils import glob_translate

from dboost.errors import StorageError
from dboost.storage.locations import Location, with_slashes
from dboost.storage.sources.files.listing import Search, is_hidden
from dboost.storage.sources.opening import Stored


@dataclass
class Footprint:
    """The places that a job reads, as absolute paths and as URLs without their credentials."""

    files: list[str] = field(default_factory=list)
    """No output may replace one of these, or a folder or link on the way to one."""
    stores: list[str] = field(default_factory=list)
    """These are protected like `files`, and no output may lie inside one either."""
    searches: list[Search] = field(default_factory=list)
    """No output may be found by one of these, because the next job would take it for data."""

    def add_stored(self, stored: Stored) -> None:
        self.searches += stored.searches
        for stored_format, entry in stored.found:
            if stored_format.log_folder:
                self.stores.append(entry.location.child(stored_format.log_folder).name)
                self.searches.append(Search(entry.location.name))
            else:
                (self.stores if stored_format.is_store else self.files).append(entry.location.name)

    def check_output(self, out: Location, contents: Sequence[str] = ()) -> None:
        """Refuse an output that would harm the data. For a folder, `contents` are examples of its file names."""
        self._check_nothing_is_removed(out)
        self._check_nothing_is_added(out, contents)

    def _check_nothing_is_removed(self, out: Location) -> None:
        if out.is_local and not os.path.lexists(out.path):
            return
        target, visited = _identities(out.name), set[str]()
        for name in (*self.stores, *self.files):
            if any(target & _identities(step) for step in _way_to(name, visited)):
                raise StorageError(
                    f"Writing {out.name} would remove {name}, which the job needs. Choose another path."
                )

    def _check_nothing_is_added(self, out: Location, contents: Sequence[str]) -> None:
        above = {x: folder for folder in _folders_above(out.name) for x in _identities(folder)}

        def path_within(folder: str) -> str | None:
            found = (above[x] for x in _identities(_resolved(folder)) if x in above)
            return next((out.name.removeprefix(name).strip("/") for name in found), None)

        for name in self.stores:
            if path_within(name) is not None:
                raise StorageError(
                    f"Writing {out.name} would damage the data in {name}. Choose another path."
                )
        for search in self.searches:
            if (path := path_within(search.folder)) is not None and _finds(search, path, contents):
                raise StorageError(
                    f"{out.name} lies in the data folder {search.folder}, so the next job would read it as "
                    "data. Choose a path outside that folder, or a name that starts with '_'."
                )


def _finds(search: Search, path: str, contents: Sequence[str]) -> bool:
    """Return whether the search would find an output at this path below its folder, or its parent."""
    pattern = re.compile(glob_translate(search.pattern))
    files = [f"{path}/{name}".lstrip("/") for name in contents] or [path]
    visible = (file for file in files if not any(map(is_hidden, file.split("/"))))
    return any(pattern.match(name) for file in visible for name in _folders_above(file) if name != "/")


def _folders_above(name: str) -> Iterator[str]:
    """Yield the path itself, and then each folder above it."""
    while name.strip("/") and not name.endswith(":/"):
        yield name
        name = name.rpartition("/")[0]
    if not name:
        yield "/"


def _resolved(name: str) -> str:
    return with_slashes(os.path.realpath(name)) if os.path.isabs(name) else name.rstrip("/")


def _identities(name: str) -> set[Hashable]:
    """Return the name and its inode, which finds aliases from a second mount or from ignoring case."""
    identities: set[Hashable] = {name.rstrip("/")}
    with suppress(OSError):
        if os.path.isabs(name) and (status := os.lstat(name)).st_ino:
            identities.add((status.st_dev, status.st_ino))
    return identities


def _way_to(name: str, visited: set[str]) -> Iterator[str]:
    """Yield everything whose removal would break this path: its folders, its links, and what those lead to."""
    start, climb, rest = f"{with_slashes(name)}/".rpartition("/../")
    if climb and os.path.isabs(name):  # A folder that the path only climbs out of is not on the way.
        name = os.path.join(os.path.realpath(start + climb), rest)
    for step in _folders_above(with_slashes(name).rstrip("/")):
        if step in visited:
            return
        visited.add(step)
        yield step
        if os.path.isabs(step) and os.path.islink(step):
            yield from _way_to(os.path.join(os.path.dirname(step), os.readlink(step)), visited)
            yield from _way_to(os.path.realpath(step), visited)
