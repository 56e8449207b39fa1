"""Keeping the decoded arrays of a small store, because zarr takes longer to reach a chunk than to decode it."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from math import prod
from threading import Lock
from typing import Any

import numpy as np

from dboost.storage.sources.zarr.grids import Variable

KEPT_BYTES = 8 * 2**20
"""The most that all the stores of one source may keep."""


def size_if_kept(variables: Iterable[Variable]) -> float:
    """Return the bytes of these arrays, or infinity if one has several chunks, which a read may not all need."""
    return sum(prod(x.shape) * x.value_bytes if x.chunks == x.shape else np.inf for x in variables)


class SmallArrays:
    """Decodes each array once for all of a process's threads and passes. It is pickled empty."""

    def __init__(self, handles: Mapping[str, Any] | None = None) -> None:
        self.handles = handles
        """Zarr's own arrays, if this process has them open already."""
        self._arrays: dict[str, Any] = {}
        self._decoding = Lock()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return SmallArrays, ()

    def get(
        self, names: set[str], opened: Callable[[set[str]], AbstractContextManager[Mapping[str, Any]]]
    ) -> Mapping[str, Any]:
        """Return these arrays, and decode those that are new from what `opened` gives."""
        with self._decoding:
            if new := names - self._arrays.keys():
                with opened(new) as arrays:
                    decoded = {name: np.asarray(arrays[name][...]) for name in new}
                self._arrays |= decoded  # Only now is it known that the store did not change meanwhile.
        return self._arrays
