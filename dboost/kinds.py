"""The kinds of value that parameters take, and how each is checked."""

import json
import math
import os
from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, replace
from datetime import timedelta
from numbers import Integral, Real
from typing import Any


@dataclass(frozen=True)
class Kind:
    """The values that a parameter takes."""

    expected: str
    convert: Callable[[Any], Any]
    """This returns the value in its one plain form, or raises TypeError or ValueError."""
    typed_as: Callable[[str], Any] | None
    """This parses the value's text on the command line. It is None if the value cannot be typed there."""
    repeats: bool = False
    choices: tuple[str, ...] = ()
    is_also_switch: bool = False
    """Whether True and False stand for all values and for none."""


def _accepted(condition: bool, value: Any) -> Any:
    if not condition:
        raise ValueError(value)
    return value


def whole(low: int, high: int = 2**63 - 1) -> Kind:
    def convert(value: Any) -> int:
        is_whole = isinstance(value, Integral) and value is not True
        return int(_accepted(is_whole and low <= int(value) <= high, value))

    return Kind(f"a whole number from {low}" + (f" to {high}" if high < 2**63 - 1 else ""), convert, int)


def number(expected: str, accepts: Callable[[float], bool]) -> Kind:
    def convert(value: Any) -> float:
        is_finite = isinstance(value, Real) and math.isfinite(value)
        return float(_accepted(is_finite and accepts(float(value)), value))

    return Kind(expected, convert, float)


def choice(*names: str, or_with: str | None = None) -> Kind:
    """Accept one of `names`, or any object that has the attribute `or_with`."""

    def convert(value: Any) -> Any:
        return _accepted(value in names if isinstance(value, str) else hasattr(value, or_with or ""), value)

    return Kind("one of " + ", ".join(names), convert, str, choices=names)


def optional(kind: Kind) -> Kind:
    return replace(kind, convert=lambda value: None if value is None else kind.convert(value))


def several(kind: Kind) -> Kind:
    """Accept one value or a list of them, and convert either to a tuple."""

    def convert(value: Any) -> tuple[Any, ...]:
        if value is None:
            return ()
        is_list = hasattr(value, "__iter__") and not isinstance(value, str)
        return tuple(kind.convert(item) for item in (value if is_list else [value]))

    return Kind(f"{kind.expected}, or a list of such", convert, kind.typed_as, True, kind.choices)


def _parse_size(value: Any) -> int:
    from dask.utils import parse_bytes

    return int(_accepted((size := parse_bytes(value)) > 0, size))


POSITIVE = number("a number above 0", lambda value: value > 0)
NOT_NEGATIVE = number("a number from 0", lambda value: value >= 0)
SHARE = number("a number above 0 and at most 1", lambda value: 0 < value <= 1)
AUTO_OR_SHARE = Kind(
    f"auto, or {SHARE.expected}",
    lambda value: value if isinstance(value, str) and value == "auto" else SHARE.convert(value),
    float,
)
COLUMN = Kind("a column's name", lambda value: str(_accepted(isinstance(value, str | Integral), value)), str)
SQL = Kind(
    "an SQL condition", lambda value: _accepted(isinstance(value, str) and bool(value.strip()), value), str
)
FOLDER = Kind("a folder", lambda value: os.path.abspath(os.path.expanduser(value)), str)
FOLDER_OR_URL = Kind("a folder or URL", os.fspath, str)
SIZE = Kind("a size such as '2GiB'", _parse_size, str)
SWITCH = Kind("True or False", lambda value: bool(_accepted(value in (True, False), value)), bool)
OPEN_SHARE = number("a number above 0 and below 1", lambda value: 0 < value < 1)
MAPPING = Kind("a mapping (JSON on the command line)", dict, json.loads)
FUNCTION = Kind("a function", lambda value: _accepted(callable(value), value), None)
METRIC = Kind(
    "a metric's name or object",
    lambda value: _accepted(isinstance(value, str) or hasattr(value, "partial"), value),
    str,
)


def _quantiles(value: Any) -> tuple[float, ...]:
    levels = several(OPEN_SHARE).convert(value)
    return tuple(_accepted(len(levels) > 0 and list(levels) == sorted(set(levels)), levels))


def _rates(value: Any) -> Any:
    """A list loses the repeats at its end, and one rate is a plain number, so that each schedule has one form."""
    if callable(value):
        return value
    rates = list(several(NOT_NEGATIVE).convert(_accepted(not isinstance(value, Mapping | Set), value)))
    while len(rates) > 1 and rates[-1] == rates[-2]:
        rates.pop()
    return _accepted(any(rates), rates[0] if len(rates) == 1 else tuple(rates))


def _span(value: Any) -> float | timedelta:
    """Dask reads "1M" as a minute and "1MS" as a millisecond, where pandas means months, so both are refused."""
    if isinstance(value, str):
        from dask.utils import parse_timedelta

        _accepted(value[:1].isdigit() and value[-1].isalpha() and "M" not in value, value)
        try:
            value = timedelta(seconds=parse_timedelta(value))
        except KeyError:
            raise ValueError(value) from None
    if isinstance(value, timedelta):
        return timedelta(seconds=NOT_NEGATIVE.convert(value.total_seconds()))
    return float(NOT_NEGATIVE.convert(value))


def _directions(value: Any) -> dict[str, int]:
    return {
        COLUMN.convert(name): int(_accepted(sign in (-1, 0, 1), sign)) for name, sign in dict(value).items()
    }


def _column_sets(value: Any) -> tuple[tuple[str, ...], ...]:
    return tuple(
        several(COLUMN).convert(_accepted(not isinstance(names, str | int), names)) for names in value
    )


def _switch_or_columns(value: Any) -> bool | tuple[str, ...]:
    if not hasattr(value, "__iter__"):
        return bool(SWITCH.convert(value))
    return tuple(several(COLUMN).convert(value)) or False


def _targets(value: Any) -> str | tuple[str, ...]:
    names = several(COLUMN).convert(_accepted(not isinstance(value, set | frozenset), value))
    _accepted(0 < len(names) == len(set(names)), names)
    return names if len(names) > 1 else str(names[0])


def _class_label(value: Any) -> Any:
    return _accepted(isinstance(label := _python_scalar(value), str | int | float), label)


def _python_scalar(value: Any) -> Any:
    return value.item() if hasattr(value, "item") else value


def _class_weights(value: Any) -> Any:
    if isinstance(value, str):
        return _accepted(value == "balanced", value)
    return {_python_scalar(label): NOT_NEGATIVE.convert(weight) for label, weight in dict(value).items()}


QUANTILES = Kind("a number between 0 and 1, or an ascending list of such", _quantiles, float, repeats=True)
RATES = Kind(
    "a number above 0, a list of rates by round, or a function of the round", _rates, float, repeats=True
)
SPAN = Kind("a duration such as '7D' or '12h', or a number from 0", _span, float)
TARGETS = Kind("a column's name, or a list of different names", _targets, str, repeats=True)
DIRECTIONS = Kind("a mapping from columns to 1, 0 or -1", _directions, json.loads)
COLUMN_SETS = Kind("a list of lists of columns", _column_sets, json.loads)
SWITCH_OR_COLUMNS = Kind(
    "True, False or a list of columns", _switch_or_columns, str, repeats=True, is_also_switch=True
)
CLASS = Kind("the label of a class", _class_label, str)
CLASS_WEIGHTS = Kind("'balanced', or a mapping from classes to weights", _class_weights, json.loads)
MODEL = Kind(
    "a model or the path of one",
    lambda value: _accepted(isinstance(value, str | os.PathLike) or hasattr(value, "ensemble"), value),
    str,
)
