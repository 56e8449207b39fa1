"""The columns that an exported XGBoost model takes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

from dboost.kernels.jit import Array
from dboost.model.encodings import Categories, Numbers, Statistic
from dboost.model.ensemble import Ensemble
from dboost.model.exporting.encoded_input import RESERVED_IN_NAMES, encoded_names
from dboost.model.exporting.obstacles import Obstacle, refuse
from dboost.model.exporting.tree_sum import Feature
from dboost.model.float32 import seems_lost_in_float32, survives_rounding
from dboost.model.input_types import INTEGER_TYPES
from dboost.model.values import Family, keys_of

_TYPE_NUMBERS = {name: number for number, name in enumerate(INTEGER_TYPES, 9)}
"""The number by which XGBoost's files name each type of integer."""
_MOST_OWN_CODES = 4096  # The limit keeps splits small, since each takes one bit for every code.


@dataclass(frozen=True, eq=False)
class XGBoostInputs:
    names: list[str]
    positions: list[int]
    """Each feature's position among the names."""
    codes: dict[int, Array]
    """Each categorical feature's table from our codes to XGBoost's."""
    categories: dict[str, list[Any]]
    """What XGBoost's codes stand for in each named column. XGBoost uses these to recode a frame."""
    integer_types: dict[str, str] = field(default_factory=dict)
    """The type of each named column's categories, which matters only if they are integers."""
    zeros: dict[int, float] = field(default_factory=dict)
    """What an absent entry stands for, by feature of a sparse matrix: 0, or our code for the category 0."""

    @property
    def types(self) -> list[str]:
        categorical = {self.positions[feature] for feature in self.codes}
        return ["c" if position in categorical else "float" for position in range(len(self.names))]


def encoded_inputs(ensemble: Ensemble, features: Sequence[Feature]) -> XGBoostInputs:
    codes = {number: np.arange(x.categories) for number, x in enumerate(features) if x.encoding.categorical}
    return XGBoostInputs(encoded_names(ensemble), list(range(len(features))), codes, {})


def own_inputs(ensemble: Ensemble, features: Sequence[Feature]) -> XGBoostInputs:
    """Describe the user's own columns, or raise `ModelError` if XGBoost cannot hold one."""
    refuse("XGBoost", [*_category_obstacles(ensemble, features), *_obstacles(ensemble, features)])
    columns = [feature.column for feature in features]
    values = {
        number: category_values(ensemble, x) for number, x in enumerate(features) if x.encoding.categorical
    }
    known: dict[str, set[Any]] = {}  # Continued training can give one column several vocabularies.
    for number, own in values.items():
        known.setdefault(columns[number], set()).update(own)
    categories = {name: _listed(own) for name, own in known.items()}
    codes = {
        number: np.searchsorted(np.array(categories[columns[number]], object), np.array(own, object))
        for number, own in values.items()
    }
    types = {name: _integer_type(ensemble, name, own) for name, own in categories.items()}
    zeros = _values_of_absent_entries(ensemble, features)
    return XGBoostInputs(
        list(ensemble.inputs), ensemble.positions_of(columns), codes, categories, types, zeros
    )


def category_values(ensemble: Ensemble, feature: Feature) -> list[Any]:
    """Return the categories by code, as text or floats. Raw bytes and huge integers are neither, and give []."""
    if not isinstance(feature.encoding, Categories):
        return []
    kind: Callable[[Any], Any] = str if ensemble.inputs[feature.column] is Family.TEXT else float
    values = list(map(kind, feature.encoding.vocabulary.values or ()))
    return values if np.array_equal(keys_of(pa.array(values)), feature.encoding.vocabulary.keys) else []


def _category_obstacles(ensemble: Ensemble, features: Iterable[Feature]) -> Iterable[Obstacle]:
    for feature in features:
        if isinstance(feature.encoding, Statistic):
            reason = "target statistics, which only ONNX holds"
            yield from ((name, reason) for name in feature.encoding.columns)
        elif len(category_values(ensemble, feature)) != feature.categories:
            yield feature.column, "categories that are neither UTF-8 text nor exact as float64"


def _integer_type(ensemble: Ensemble, name: str, values: list[Any]) -> str:
    """Return the latest training data's type, or int64 if an earlier fit had categories that it cannot hold."""
    trained = ensemble.input_type(name).integer_type
    limits = np.iinfo(trained)
    return trained if all(isinstance(x, str) or limits.min <= x <= limits.max for x in values) else "int64"


def _values_of_absent_entries(ensemble: Ensemble, features: Sequence[Feature]) -> dict[int, float]:
    zeros = {}
    for number, feature in enumerate(features):
        if not ensemble.input_type(feature.column).sparse:
            continue
        if not isinstance(feature.encoding, Categories):
            zeros[number] = 0.0
        elif 0 in (values := category_values(ensemble, feature)):  # Else it is unknown, and so missing.
            zeros[number] = values.index(0)
    return zeros


def write_categories(inputs: XGBoostInputs) -> dict[str, Any]:
    columns = [inputs.categories.get(name, []) for name in inputs.names] if inputs.categories else []
    return {
        "enc": [
            _write_names(x, inputs.integer_types.get(name))
            for name, x in zip(inputs.names, columns, strict=False)
        ],
        "feature_segments": [0, *accumulate(map(len, columns))] if columns else [],
        "sorted_idx": [code for values in columns for code in range(len(values))],
    }


def _write_names(values: list[Any], integer_type: str | None) -> dict[str, Any]:
    if integer_type and not isinstance(values[0], str):
        return {"type": _TYPE_NUMBERS[integer_type], "values": list(map(int, values))}
    texts = [value.encode() for value in values]
    return {
        "offsets": [0, *accumulate(map(len, texts))] if texts else [],
        "values": [byte for text in texts for byte in text],
    }


def _listed(values: set[Any]) -> list[Any]:
    """List categories by XGBoost's code. Small integers are their own codes, which is how it reads an array."""
    return list(range(int(max(values)) + 1)) if _are_own_codes(values) else sorted(values)


def _are_own_codes(values: Iterable[Any]) -> bool:
    return all(not isinstance(value, str) and 0 <= value < _MOST_OWN_CODES for value in values)


def _fits_float32(ensemble: Ensemble, encoding: Numbers, thresholds: Array) -> bool:
    lost = encoding.lost_in_float32
    # Only the first bins' thresholds are checked in training, so a rebinned model's record is incomplete.
    is_recorded = lost is not None and not ensemble.parameters.get("rebin_every")
    return (
        survives_rounding(thresholds)
        and not (lost and np.isin(thresholds, lost).any())
        and (is_recorded or not seems_lost_in_float32(thresholds))
    )


def _obstacles(ensemble: Ensemble, features: Sequence[Feature]) -> Iterable[Obstacle]:
    for name in ensemble.inputs:
        if RESERVED_IN_NAMES.keys() & set(name):
            yield name, "a name with [, ] or <"
    numeric = {feature.column for feature in features if isinstance(feature.encoding, Numbers)}
    for feature in features:
        encoding, column = feature.encoding, feature.column
        family = ensemble.inputs[column]
        if family in (Family.INSTANT, Family.DURATION):
            yield column, str(family)
        elif isinstance(encoding, Numbers) and not _fits_float32(ensemble, encoding, feature.thresholds):
            yield column, "numbers that float32 cannot tell apart"
        elif isinstance(encoding, Categories) and family is Family.TEXT:
            if not all(value.isascii() for value in category_values(ensemble, feature)):
                yield column, "categories that are not ASCII, which versions before 3.4 mix up"
        elif isinstance(encoding, Categories):
            values = category_values(ensemble, feature)
            if column in numeric:
                yield column, "both numbers and categories"
            elif not all(value.is_integer() and abs(value) < 2**63 for value in values):
                yield column, "categories that are neither text nor integers"
            elif ensemble.takes_only_numbers and not _are_own_codes(values):
                yield column, f"categories outside 0 to {_MOST_OWN_CODES - 1}, which it misreads in an array"
