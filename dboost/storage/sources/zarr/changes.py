"""Noticing that an array of a Zarr store has changed since it was opened."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dboost.storage.sources.files.locations import Location
from dboost.storage.sources.files.stamps import changed, tree_stamp

_MOST_WATCHED_CHUNKS = 1000  # An object store lists this many in one request.


@dataclass(frozen=True)
class Watch:
    """A file or folder of a store, and how it was."""

    store: Location
    location: Location
    stamp: str

    @classmethod
    def of(cls, store: Location, location: Location) -> "Watch":
        return cls(store, location, tree_stamp(location))

    def check(self) -> None:
        with self.store.reading("Zarr"):
            if tree_stamp(self.location) != self.stamp:
                # A store that a worker cannot see has an error of its own.
                self.store.filesystem.info(self.store.path)
                raise changed(self.location.name)


def watch_arrays(store: Location, arrays: Mapping[str, Any]) -> dict[str, Watch]:
    """Watch a zip file whole, and each array's folder, or only its metadata if the chunks are many."""
    if store.filesystem.isfile(store.path):
        return dict.fromkeys(arrays, Watch.of(store, store))
    return {
        name: Watch.of(store, _watched(store.child(name) if name else store, array))
        for name, array in arrays.items()
    }


def _watched(folder: Location, array: Any) -> Location:
    if array.nchunks <= _MOST_WATCHED_CHUNKS:
        return folder
    return folder.child(".zarray" if array.metadata.zarr_format == 2 else "zarr.json")
