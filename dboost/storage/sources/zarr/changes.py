"""Noticing that an array of a Zarr store has changed since it was opened."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from dboost.storage.locations import Location
from dboost.storage.remote.web import escaped
from dboost.storage.sources.files.stamps import changed, quick_tree_stamp
from dboost.storage.sources.zarr.nodes import is_zipped

_MOST_WATCHED_CHUNKS = 1000  # An object store lists this many in one request.


@dataclass(frozen=True)
class Watch:
    """A file or folder of a store, with the stamp that it had when the store was opened."""

    store: Location
    location: Location
    stamp: str

    def check(self) -> None:
        with self.store.reading("Zarr"):
            if quick_tree_stamp(self.location) != self.stamp:
                if not self.store.is_web:  # A store that a worker cannot see has an error of its own.
                    self.store.filesystem.info(self.store.path)
                raise changed(self.location.name)


@contextmanager
def unchanged(watches: set[Watch]) -> Iterator[None]:
    """Raise if any of the watched arrays has changed, both before and after the block."""
    for watch in watches:
        watch.check()
    yield
    for watch in watches:
        watch.check()


def watch_arrays(store: Location, arrays: Mapping[str, Any]) -> dict[str, Watch]:
    """Watch a zip file whole, and each array's folder, or only its metadata if one request cannot list it."""
    if is_zipped(store):
        return dict.fromkeys(arrays, Watch(store, store, quick_tree_stamp(store)))
    watches = {}
    for name, array in arrays.items():
        watched = store.child(escaped(name) if store.is_web else name) if name else store
        if array.nchunks > _MOST_WATCHED_CHUNKS or store.is_web:
            watched = watched.child(".zarray" if array.metadata.zarr_format == 2 else "zarr.json")
        watches[name] = Watch(store, watched, quick_tree_stamp(watched))
    return watches
