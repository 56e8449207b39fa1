"""Rows that come as mappings from column names to values, as the requests to a server do."""

import reprlib
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from dboost.errors import DataError, suggestion
from dboost.kernels.jit import Array
from dboost.model.encodings import Row, takes_categories
from dboost.model.input_types import InputType
from dboost.model.plain_values import is_missing, reader_for
from dboost.model.predictor import Predictor
from dboost.model.values import Family, Plain, key_of

_Cells = Mapping[Any, Any]


def as_mappings(data: Any) -> Sequence[_Cells] | None:
    """Return the rows of a mapping, a pandas Series or a list of those. Any other data gives None."""
    if type(data) is dict:
        return (data,)
    series = getattr(sys.modules.get("pandas"), "Series", dict)
    items = data if isinstance(data, list | tuple) else (data,)
    if not all(isinstance(item, Mapping | series) for item in items):
        return None
    return [item if isinstance(item, Mapping) else item.to_dict() for item in items]


class MappingEncoder:
    """Gives the matrix that `Predictor.encode` would give for a table of these rows."""

    def __init__(self, predictor: Predictor) -> None:
        self._encodings = predictor.inputs
        ensemble, offset = predictor.ensemble, predictor.ensemble.target.offset
        families = dict(ensemble.inputs) | ({} if offset is None else {offset: Family.NUMBER})
        self._keyed = {name for x in self._encodings if takes_categories(x) for name in x.columns}
        types = ensemble.input_types or {}
        self._readers = {name: reader_for(x, types.get(name, InputType())) for name, x in families.items()}

    def encode(self, rows: Sequence[_Cells], unseen: Counter[str]) -> Array:
        matrix = np.empty((len(self._encodings), len(rows)))
        for number, row in enumerate(rows):
            values, features, new = self._read(row, number), [], set()
            plain = Row(values, {name: key_of(values[name]) for name in self._keyed})
            for encoding in self._encodings:
                feature, is_new = encoding.encode_row(plain)
                features.append(feature)
                if is_new:
                    new.add(encoding.columns[0])
            matrix[:, number] = features
            if new:
                unseen.update(new)
        return matrix

    def _read(self, row: _Cells, number: int) -> dict[str, Plain]:
        if not self._readers.keys() <= row.keys():
            row = self._completed(dict(_flattened(row)), number)
        values = {}
        try:
            for name, read in self._readers.items():
                values[name] = read(row[name])
        except (TypeError, ValueError, OverflowError) as error:
            expected = "within the range of a float" if isinstance(error, OverflowError) else error
            raise DataError(
                f"The feature {name!r} has {reprlib.repr(row[name])} in row {number}, but must be {expected}."
            ) from None
        return values

    def _completed(self, flat: dict[str, Any], number: int) -> _Cells:
        """Add the elements of lists and structs that are missing as a whole. Any other absence is a mistake."""
        empty = tuple(name + mark for name, value in flat.items() if is_missing(value) for mark in ".[")
        for name in self._readers:
            if name not in flat and not name.startswith(empty):
                raise DataError(
                    f"Row {number} lacks the feature {name!r}. Give None for a missing value."
                    + suggestion(name, flat.keys() - self._readers.keys())
                )
        return dict.fromkeys(self._readers) | flat


def _flattened(row: _Cells, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Name the elements of lists and structs as the columns of a table are named."""
    for key, value in row.items():
        yield (name := f"{prefix}{key}"), value
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{name}.")
        elif isinstance(value, list | tuple) or np.ndim(value) == 1:
            yield from _flattened({f"[{index}]": item for index, item in enumerate(value)}, name)
