"""Categories and their target statistics as look-ups in an ONNX graph."""

import json
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from dboost.model.encodings import Categories, Encoding, Statistic, combine_keys, takes_categories
from dboost.model.ensemble import Ensemble
from dboost.model.exporting.obstacles import Obstacle, refuse
from dboost.model.exporting.onnx.graph import ML, Graph, tensor
from dboost.model.values import Family, keys_of_plain
from dboost.model.vocabulary import Vocabulary

logger = logging.getLogger("dboost")

MISSING_TEXTS = ("", "None", "nan", "<NA>")
"""ONNX has no missing string. ONNX Runtime turns Python's missing values into the last three of these."""

_ONLY_HASHES = (
    "categories of which the model has only hashes, because an earlier version of dboost or an interrupted "
    "fit saved it; training it again stores them"
)
_Columns = list[list[Any]]


class CategoryTables:
    """The categories of a model's features. Making this refuses those that ONNX cannot hold."""

    def __init__(self, ensemble: Ensemble, encodings: Sequence[Encoding]) -> None:
        self._families, self._values = ensemble.inputs, dict[Vocabulary, _Columns]()
        self._positions = dict[tuple[Vocabulary, tuple[str, ...]], str]()
        self.as_text = {name for name, family in ensemble.inputs.items() if family is Family.TEXT}
        """The columns that the graph takes as strings. Some may hold integers that float64 would round."""
        refuse("ONNX", [x for encoding in encodings for x in self._add(encoding)])
        numbers = {name for x in encodings if not takes_categories(x) for name in x.columns}
        refuse("ONNX", ((name, "both numbers and 64-bit categories") for name in numbers & self.as_text))

    def _add(self, encoding: Encoding) -> Iterator[Obstacle]:
        if not isinstance(encoding, Categories | Statistic):
            return
        if isinstance(encoding, Statistic) and encoding.categories is None:
            yield from ((name, _ONLY_HASHES) for name in encoding.columns)
            return
        if encoding.vocabulary not in self._values:
            self._values[encoding.vocabulary] = self._checked_values(encoding)
        if not (columns := self._values[encoding.vocabulary]):
            yield from ((name, "categories that are not UTF-8 text") for name in encoding.columns)
        for name, values in zip(encoding.columns, columns, strict=False):
            if any(isinstance(value, int) and float(value) != value for value in values):
                self.as_text.add(name)

    def _checked_values(self, encoding: Categories | Statistic) -> _Columns:
        """Return each column's values by code, or nothing if they do not hash to the model's keys."""
        vocabulary = encoding.vocabulary
        is_table = isinstance(encoding, Statistic)
        stored = json.loads(getattr(encoding, "categories", "")) if is_table else [vocabulary.values]
        try:
            families = [self._families[name] for name in encoding.columns]
            columns = [_typed(values, family) for values, family in zip(stored, families, strict=True)]
            keys = [keys_of_plain(values).reshape(len(vocabulary)) for values in columns]
        except (OverflowError, TypeError, ValueError):
            return []
        return columns if np.array_equal(combine_keys(keys) if is_table else keys[0], vocabulary.keys) else []

    def feature(self, graph: Graph, encoding: Categories | Statistic, inputs: Mapping[str, str]) -> str:
        """Add the nodes that do what the encoding does, given the graph's vector for each column."""
        values = self._values[encoding.vocabulary]
        if isinstance(encoding, Categories):
            return self._codes(graph, encoding.columns[0], inputs, values[0], math.nan)
        if (table := (encoding.vocabulary, encoding.columns)) not in self._positions:
            codes = self._table_codes(graph, encoding.columns, inputs, values)
            self._positions[table] = graph.apply("Cast", codes, to=TensorProto.INT64)
        # A new category has the code -1, which takes the zero at the end.
        statistics = graph.constant(np.append(encoding.values, 0), np.float32)
        found = graph.apply("Gather", statistics, self._positions[table])
        return graph.apply("Cast", found, to=TensorProto.DOUBLE)

    def _table_codes(
        self, graph: Graph, names: Sequence[str], inputs: Mapping[str, str], columns: _Columns
    ) -> str:
        """A pair is looked up by one number, whose two digits are the codes of its values."""
        if len(names) == 1:
            return self._codes(graph, names[0], inputs, columns[0], -1)
        combined, keys = graph.constant(0.0, np.float64), np.zeros(len(columns[0]))
        for name, values in zip(names, columns, strict=True):
            distinct = {value: code for code, value in enumerate(dict.fromkeys(values))}
            shifted = graph.apply("Mul", combined, graph.constant(len(distinct), np.float64))
            combined = graph.apply("Add", shifted, self._codes(graph, name, inputs, list(distinct), math.nan))
            keys = keys * len(distinct) + [distinct[value] for value in values]
        return _look_up(
            graph, combined, {key: code for code, key in enumerate(keys.tolist())}, np.float64, -1
        )

    def _codes(
        self, graph: Graph, name: str, inputs: Mapping[str, str], values: list[Any], if_new: float
    ) -> str:
        is_text = name in self.as_text
        spell: Any = str if is_text else float
        codes: dict[Any, float] = {spell(x): code for code, x in enumerate(values) if x is not None}
        if None in values:
            if taken := [text for text in MISSING_TEXTS if text in codes]:
                logger.warning(
                    "%r is a category of %r, so ONNX cannot take it for a missing value.", taken[0], name
                )
            codes = dict.fromkeys(MISSING_TEXTS if is_text else [math.nan], values.index(None)) | codes
        return _look_up(graph, inputs[name], codes, object if is_text else np.float64, if_new)


def _typed(values: Any, family: Family) -> list[Any]:
    """Undo the spelling of infinities as text, and make booleans numbers."""
    if family is Family.TEXT:
        return [None if x is None else str(x) for x in values]
    return [x if x is None or type(x) is int else float(x) for x in values]


def _look_up(graph: Graph, vector: str, table: Mapping[Any, float], dtype: Any, default: float) -> str:
    return graph.apply(
        "LabelEncoder",
        vector,
        domain=ML,
        keys_tensor=tensor(list(table), dtype),
        values_tensor=tensor(list(table.values()), np.float64),
        default_tensor=tensor([default], np.float64),
    )
