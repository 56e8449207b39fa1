"""Parsing a filter, and checking that it is an expression over columns and nothing else."""

import datetime as dt
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from sqlglot import Dialect, exp
from sqlglot.errors import ParseError, SqlglotError

from dboost.errors import DataError, ParameterError, suggestion
from dboost.storage.sources.filters.condition import Condition, alias
from dboost.training.protocol.source import Source

Node = Any
"""A node of sqlglot's syntax tree."""

_DIALECT = Dialect.get_or_raise("duckdb")
# These are sqlglot's names for the nodes that depend on nothing but their arguments. All others are refused.
_ALLOWED_BY_TOPIC = {
    "values": "column identifier literal boolean null paren tuple interval var datatype datatypeparam",
    "logic": "and or not is case if coalesce nullif cast trycast",
    "comparisons": "eq neq gt gte lt lte nullsafeeq nullsafeneq in between least greatest",
    "numbers": "add sub mul div intdiv mod neg pow abs sign round floor ceil sqrt exp ln log isinf bitwiseand",
    "text": "like ilike escape dpipe concat lower upper trim length substring left right replace splitpart "
    "startswith endswith contains regexplike regexpfullmatch md5",
    "dates": "year quarter month week weekofyear day dayofmonth dayofweek dayofweekiso dayofyear hour minute "
    "second extract date datetrunc timestamptrunc dateadd datediff datefromparts attimezone timetostr "
    "strtotime timetounix unixtotime",
}
_ALLOWED = frozenset(" ".join(_ALLOWED_BY_TOPIC.values()).split())
_ALLOWED_BY_NAME = frozenset({"date_part", "isfinite"})  # sqlglot has no nodes of their own for these.
_LONGEST_TITLE = 200


@dataclass(frozen=True, eq=False)
class Filter:
    """A parsed filter. Each column in its tree is one identifier, and the present time is a constant."""

    title: str
    tree: Node
    uses_now: bool = False

    @classmethod
    def parse(cls, keyword: str, text: str, now: dt.datetime) -> "Filter":
        shown = text if len(text) <= _LONGEST_TITLE else f"{text[:_LONGEST_TITLE]}..."
        title = f'{keyword}="{" ".join(shown.split())}"'
        try:
            tree = _parse_one(text, title)
            uses_now = any(_present_time(node, now) for node in tree.walk())
            tree = tree.transform(lambda node: _present_time(node, now) or _flat_column(node) or node)
            for node in tree.walk():
                _check(node, title)
            for node in reversed(list(tree.find_all(exp.Between))):
                if not node.args.get("symmetric"):
                    node.replace(_two_comparisons(node))
            to_sql(tree)
        except RecursionError:
            raise ParameterError(f"{title} is nested too deeply.") from None
        return cls(title, tree, uses_now)

    @property
    def names(self) -> list[str]:
        """The columns that the filter reads, as it spells them."""
        return names_in(self.tree)

    def within(self, outer: "Filter | None") -> "Filter":
        """Return the filter for the rows that pass both."""
        if outer is None:
            return self
        both = exp.And(this=outer.tree, expression=self.tree).copy()
        return Filter(f"{outer.title} and {self.title}", both)

    def failed(self) -> "Filter":
        """Return the filter for all the rows that do not pass, including those for which this one is unknown."""
        is_true = exp.Paren(this=exp.Is(this=self.tree.copy(), expression=exp.true()))
        return Filter(f"not {self.title}", exp.Paren(this=exp.Not(this=is_true)))

    def on(self, source: Source) -> Condition:
        """Look the columns up in a source, and check the filter against their types."""
        by_name, columns = {column.name: column for column in source.columns}, []
        for name in self.names:
            if (found := find_name(name, by_name)) is None:
                hint = suggestion(name, by_name) or f" If it is text, write it in single quotes: '{name}'."
                raise DataError(f"{self.title} names {name!r}, which is not a column of {source.name}.{hint}")
            if reason := by_name[found].unreadable:
                raise DataError(f"{self.title} cannot use column {found!r} of {source.name}: {reason}.")
            columns.append(by_name[found])
        aliases = {name: alias(index) for index, name in enumerate(self.names)}
        condition = Condition(self.title, to_sql(self.tree, aliases), tuple(columns))
        condition.check()
        return condition


def find_name(name: str, known: Collection[str]) -> str | None:
    """Return the column of this name, or else the only one that differs from it in case alone."""
    alike = [name] if name in known else [other for other in known if other.lower() == name.lower()]
    return alike[0] if len(alike) == 1 else None


def names_in(tree: Node) -> list[str]:
    return list(dict.fromkeys(column.name for column in tree.find_all(exp.Column)))


def to_sql(tree: Node, aliases: dict[str, str] | None = None) -> str:
    """Write a tree as SQL, with other names for its columns. DuckDB only ever sees this, never the user's text."""
    copy = exp.Paren(this=tree.copy())
    for column in list(copy.find_all(exp.Column)) if aliases else ():
        column.replace(exp.column((aliases or {})[column.name]))
    return str(copy.sql(_DIALECT, comments=False))


def _parse_one(text: str, title: str) -> Node:
    try:
        trees: Sequence[Node] = _DIALECT.parse_into(exp.Condition, text)
    except SqlglotError as error:
        places = error.errors if isinstance(error, ParseError) else []
        near = f" near {places[0]['highlight']!r}" if places and places[0].get("highlight") else ""
        raise ParameterError(
            f"{title} is not an SQL condition{near}. Text goes in single quotes, and a column with an odd "
            "name in double quotes."
        ) from None
    if len(trees) != 1 or trees[0] is None:
        raise ParameterError(f"{title} must be one SQL condition.")
    return exp.Paren(this=trees[0])


def _present_time(node: Node, now: dt.datetime) -> Node:
    """Return the constant for `current_date` or `now()`, so that every pass over the rows picks the same ones."""
    if isinstance(node, exp.CurrentDate):
        return exp.cast(exp.Literal.string(now.date().isoformat()), "DATE")
    calls_now = isinstance(node, exp.Anonymous) and node.name.lower() == "now"
    if calls_now or isinstance(node, exp.CurrentTimestamp):
        return exp.cast(exp.Literal.string(now.isoformat()), "TIMESTAMPTZ")
    return None


def _flat_column(node: Node) -> Node:
    """Return a struct's field, such as `size.width`, as the flat column of that name."""
    if isinstance(node, exp.Column) and all(isinstance(part, exp.Identifier) for part in node.parts):
        return exp.column(".".join(part.name for part in node.parts), quoted=True)
    return None


def _check(node: Node, title: str) -> None:
    is_by_name = isinstance(node, exp.Anonymous)
    is_allowed = node.name.lower() in _ALLOWED_BY_NAME if is_by_name else node.key in _ALLOWED
    # sqlglot writes a unit of time without quotes, so any other text there would become SQL.
    unit = node if isinstance(node, exp.Var) else node.args.get("unit")
    if unit is not None and not re.fullmatch(r"[A-Za-z_]+", unit.name):
        raise ParameterError(f"{title} has {unit.name[:_LONGEST_TITLE]!r}, which is no unit of time.")
    if isinstance(node, exp.Bracket):
        raise ParameterError(f'{title} must name an element of a list in double quotes, as in "pair[0]".')
    if not is_allowed or (isinstance(node, exp.In) and node.args.get("field")):
        raise ParameterError(
            f"{title} cannot use {' '.join(node.sql(_DIALECT).split())[:_LONGEST_TITLE]}. A filter can only "
            "compare and combine the values of one row."
        )


def _two_comparisons(between: Node) -> Node:
    above = exp.GTE(this=between.this.copy(), expression=between.args["low"])
    below = exp.LTE(this=between.this.copy(), expression=between.args["high"])
    return exp.Paren(this=exp.And(this=above, expression=below))
