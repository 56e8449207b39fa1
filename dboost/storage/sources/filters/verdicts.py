"""What a filter can come to in each group of rows, judged by statistics alone.

SQL's three truth values have the order false, unknown, true. AND is then the lesser of two values, and OR the
greater. So it is enough to know the least and the greatest value that each comparison can take in a group.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sqlglot import exp

from dboost.kernels.jit import Array
from dboost.storage.sources.core.bounds import Bounds
from dboost.storage.sources.core.column_types import is_text
from dboost.storage.sources.filters.condition import SqlError, alias, evaluate
from dboost.storage.sources.filters.language import Filter, Node, find_name, names_in, to_sql

_FALSE, _UNKNOWN, _TRUE = 0, 1, 2
_MIRRORED = {"lt": "gt", "lte": "gte", "gt": "lt", "gte": "lte", "eq": "eq", "neq": "neq", "in": None}
# For each comparison with a value: whether some row can pass it, and whether some row can fail it.
_WITHIN, _DIFFERS = "{low} <= {value} AND {high} >= {value}", "{low} <> {value} OR {high} <> {value}"
_CAN_PASS_AND_FAIL = {
    "lt": ("{low} < {value}", "{high} >= {value}"),
    "lte": ("{low} <= {value}", "{high} > {value}"),
    "gt": ("{high} > {value}", "{low} <= {value}"),
    "gte": ("{high} >= {value}", "{low} < {value}"),
    "eq": (_WITHIN, _DIFFERS),
    "neq": (_DIFFERS, _WITHIN),
    "in": (_WITHIN, "true"),
}
_MOST_LISTED_VALUES = 200
_DATE_TYPES = ("DATE", "TIMESTAMP", "TIMESTAMPNTZ", "TIMESTAMPTZ")


class Verdicts(NamedTuple):
    """The least and the greatest truth value that a row of each group can have."""

    least: Array
    greatest: Array

    @property
    def may_pass(self) -> Array:
        return np.asarray(self.greatest == _TRUE)

    @property
    def all_pass(self) -> Array:
        return np.asarray(self.least == _TRUE)


def judge(where: Filter, bounds: Mapping[str, Bounds], groups: int) -> Verdicts:
    """Judge so many groups of rows. A column that has no bounds may hold anything."""
    found = {name: find_name(name, bounds) for name in where.names}
    known = {name: _allowing_for_nan(bounds[own]) for name, own in found.items() if own is not None}
    return _Judge(known, groups).of(where.tree)


def may_pass(where: Filter, bounds: Mapping[str, Bounds], groups: int) -> Array:
    return judge(where, bounds, groups).may_pass


def _allowing_for_nan(bounds: Bounds) -> Bounds:
    """Writers do not count NaN as missing, and old ones let it spoil both bounds."""
    if not pa.types.is_floating(bounds.low.type):
        return bounds
    is_spoilt = pc.or_(pc.is_nan(bounds.low), pc.is_nan(bounds.high))
    unknown = pa.scalar(None, bounds.low.type)
    low, high = (pc.if_else(is_spoilt, unknown, ends) for ends in (bounds.low, bounds.high))
    return Bounds(low, high, np.ones(len(low), bool), bounds.may_be_present)


class _Judge:
    def __init__(self, bounds: Mapping[str, Bounds], groups: int) -> None:
        self._bounds, self._groups = bounds, groups

    def of(self, node: Node) -> Verdicts:
        node = node.unnest()
        if isinstance(node, exp.And | exp.Or):
            combine = np.minimum if isinstance(node, exp.And) else np.maximum
            terms = [self.of(term) for term in node.flatten()]
            return Verdicts(*(reduce(combine, ends) for ends in zip(*terms, strict=True)))
        if isinstance(node, exp.Not):
            least, greatest = self.of(node.this)
            return Verdicts(_TRUE - greatest, _TRUE - least)
        if isinstance(node, exp.Is) and node.expression == exp.true() and not node.args.get("negate"):
            return Verdicts(*(_TRUE * (ends == _TRUE) for ends in self.of(node.this)))
        verdicts = Verdicts(np.full(self._groups, _FALSE), np.full(self._groups, _TRUE))
        if self._groups and self._bounds.keys() >= set(names_in(node)):
            # A bound need not be a value of any row, so an error on it says nothing about the rows.
            with suppress(SqlError):
                verdicts = self._by_range(node) or verdicts
            with suppress(SqlError):
                verdicts = self._by_value(node, verdicts)
        return verdicts

    def _by_value(self, node: Node, verdicts: Verdicts) -> Verdicts:
        """Evaluate any expression in the groups where each of its columns has one value, as in a partition."""
        is_constant, values, aliases = np.ones(self._groups, bool), {}, {}
        for index, name in enumerate(names_in(node)):
            low, high, may_be_missing, may_be_present = self._bounds[name]
            is_unbounded = low.null_count == len(low)
            is_one = np.zeros(self._groups, bool) if is_unbounded else _flags(pc.equal(low, high))
            is_constant &= ~may_be_present | (is_one & ~may_be_missing)
            aliases[name] = alias(index)
            values[alias(index)] = low.take(pa.array(np.arange(self._groups), mask=~may_be_present))
        if not len(groups := np.flatnonzero(is_constant)):
            return verdicts
        sql = f"CAST({to_sql(node, aliases)} AS BOOLEAN)"
        (found,) = evaluate([sql], {name: array.take(groups) for name, array in values.items()}, len(groups))
        for ends in verdicts:
            ends[groups] = np.where(_flags(found.is_null()), _UNKNOWN, _TRUE * _flags(found))
        return verdicts

    def _by_range(self, node: Node) -> Verdicts | None:
        """Judge a test for missing values, or the comparison of a column with constants."""
        if node.args.get("negate"):
            return None
        if isinstance(node, exp.Is) and isinstance(node.expression, exp.Null):
            if not isinstance(column := node.this.unnest(), exp.Column):
                return None
            _, _, may_be_missing, may_be_present = self._bounds[column.name]
            return Verdicts(_TRUE * ~may_be_present, _TRUE * may_be_missing)
        if node.key not in _MIRRORED:
            return None
        if names_in(node.this):
            values = node.expressions if node.key == "in" else [node.expression]
            return self._compare(node.this, node.key, values)
        mirrored = _MIRRORED[node.key]
        return self._compare(node.expression, mirrored, [node.this]) if mirrored else None

    def _compare(self, operand: Node, comparison: str, values: Sequence[Node]) -> Verdicts | None:
        if len(names := names_in(operand)) != 1 or not 0 < len(values) <= _MOST_LISTED_VALUES:
            return None
        low, high, may_be_missing, may_be_present = self._bounds[names[0]]
        if any(map(names_in, values)) or not _keeps_order(operand, low.type, values):
            return None
        ends = {end: to_sql(operand, {names[0]: end}) for end in ("low", "high")}
        tests = [
            " OR ".join(f"({test.format(value=to_sql(value), **ends)})" for value in values)
            for test in _CAN_PASS_AND_FAIL[comparison]
        ]
        found = evaluate(tests, {"low": low, "high": high}, self._groups)
        can_pass, can_fail = (may_be_present & _flags(flags, if_unknown=True) for flags in found)
        return Verdicts(
            np.select([can_fail, may_be_missing], [_FALSE, _UNKNOWN], _TRUE),
            np.select([can_pass, may_be_missing], [_TRUE, _UNKNOWN], _FALSE),
        )


def _keeps_order(operand: Node, column_type: pa.DataType, values: Sequence[Node]) -> bool:
    """Return whether comparing the operand with these values goes by the order of the operand's column."""
    operand = operand.unnest()
    if isinstance(operand, exp.Column):
        # To be compared with a number or a date, text is converted, and then has another order.
        return not is_text(column_type) or all(value.is_string for value in values)
    is_rounded_date = isinstance(operand, exp.Year) or (
        isinstance(operand, exp.Cast) and operand.to.is_type(*_DATE_TYPES)
    )
    is_date = pa.types.is_date(column_type) or pa.types.is_timestamp(column_type)
    return is_rounded_date and is_date and isinstance(operand.this, exp.Column)


def _flags(array: pa.Array, if_unknown: bool = False) -> Array:
    flags: Array = array.fill_null(if_unknown).to_numpy(zero_copy_only=False)
    return flags
