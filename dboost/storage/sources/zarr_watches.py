"""Noticing that an array of a Zarr store has changed since it was opened."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dboost.storage.sources.locations import Location
from dboost.storage.sources.stamps import changed, tree_stamp

_MOST_WATCHED_CHUNKS = 1000  # An object store lists this many in one request.


@dataclass(frozen=True)
class Watch:
    """A file or folder, and how it was."""

    location: Location
    stamp: str

    @classmethod
    def of(cls, location: Location) -> "Watch":
        return cls(location, tree_stamp(location))

    def check(self) -> None:
        with self.location.reading("Zarr"):
            if tree_stamp(self.location) != self.stamp:
                # A path that a worker cannot see has an error of its own.
                self.location.filesystem.info(self.location.path)
                raise changed(self.location.name)


def watch_arrays(store: Location, arrays: Mapping[str, Any]) -> dict[str, Watch]:
    """Watch a zip file whole, and each array's folder, or only its metadata if the chunks are many."""
    if store.filesystem.isfile(store.path):
        return dict.fromkeys(arrays, Watch.of(store))
    return {
        name: Watch.of(_watched(store.child(name) if name else store, array))
        for name, array in arrays.items()
    }


def _watched(folder: Location, array: Any) -> Location:
    if array.nchunks <= _MOST_WATCHED_CHUNKS:
        return folder
    return folder.child(".zarray" if array.metadata.zarr_format == 2 else "zarr.json")
