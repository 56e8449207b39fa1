"""The data that a model was trained on, and the library versions that trained it."""

import hashlib
import json
import platform
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from dboost.version import __version__

_LIBRARIES = ("numpy", "numba", "pyarrow", "dask")


@dataclass(frozen=True)
class Origin:
    rows: int
    fingerprint: str
    """A digest of the names and values of the columns used, in the order of the rows, whatever their format."""
    versions: Mapping[str, str]
    """The versions of Python and the libraries in the process that started the fit."""
    where: str | None = None
    valid_where: str | None = None
    version: int | None = None
    """The version of the Delta table, or the snapshot of the Iceberg table, that was read."""
    now: str | None = None
    """The time that `current_date` and `now()` stood for, if a filter has them."""

    @classmethod
    def of(cls, rows: int, checksums: Mapping[str, int], selection: Mapping[str, Any]) -> "Origin":
        content = json.dumps([rows, sorted((name, total % 2**64) for name, total in checksums.items())])
        versions = {"dboost": __version__, "python": platform.python_version()}
        versions |= {name: import_module(name).__version__ for name in _LIBRARIES}
        return cls(rows, hashlib.sha256(content.encode()).hexdigest()[:32], versions, **selection)
