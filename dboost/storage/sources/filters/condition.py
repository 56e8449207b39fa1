"""Evaluating SQL expressions on Arrow arrays, with a DuckDB that can reach nothing else."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dboost.errors import ParameterError
from dboost.kernels.jit import Array
from dboost.model.values import to_numpy
from dboost.storage.sources.core.column_types import value_type
from dboost.training.protocol.source import Column

_SEALED: dict[str, Any] = {
    "threads": 1,  # Each query then runs on the thread that asks, beside those of other threads.
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}


class SqlError(Exception):
    """DuckDB cannot evaluate an expression. The message is its reason, on one line."""


@dataclass(frozen=True)
class Condition:
    """A filter whose columns have been looked up. In `sql` they have the names that `alias` gives."""

    title: str
    """This is what messages call the filter."""
    sql: str
    columns: tuple[Column, ...]

    @property
    def names(self) -> list[str]:
        """The columns to read, each once, although the filter may spell one in several ways."""
        return list(dict.fromkeys(column.name for column in self.columns))

    def check(self) -> None:
        """Raise if the filter does not suit the types of its columns, or is not true or false."""
        found = self._evaluate([pa.nulls(1, value_type(column.type)) for column in self.columns], 1)
        if not pa.types.is_boolean(found.type):
            raise ParameterError(f"{self.title} must be true or false for each row, as a comparison is.")

    def passes(self, batch: pa.RecordBatch) -> Array:
        """Mark the rows for which the filter is true. As in SQL, a row for which it is unknown does not pass."""
        found = self._evaluate([batch.column(x.name) for x in self.columns], batch.num_rows)
        # Arrow's `fill_null` and `to_numpy` would import pandas, which takes a small worker's memory.
        return to_numpy(pc.and_kleene(found, found.is_valid()))

    def _evaluate(self, arrays: Sequence[pa.Array], rows: int) -> pa.Array:
        try:
            return evaluate([self.sql], {alias(index): x for index, x in enumerate(arrays)}, rows)[0]
        except SqlError as error:
            reason = re.sub(r"\bdboost_(\d+)\b", lambda match: self.columns[int(match[1])].name, str(error))
            types = "".join(f" Column {x.name!r} is {value_type(x.type)}." for x in self.columns)
            raise ParameterError(f"Cannot apply {self.title}: {reason}.{types}") from None


def alias(index: int) -> str:
    """Name a filter's column by its number, because DuckDB cannot tell names apart that differ only in case."""
    return f"dboost_{index}"


def evaluate(expressions: Sequence[str], columns: Mapping[str, pa.Array], rows: int) -> list[pa.Array]:
    """Return the value of each expression in each row."""
    import duckdb

    table = pa.table({name: _plain(x) for name, x in columns.items()} or {"none": pa.nulls(rows, pa.int8())})
    selected = ", ".join(f"({sql}) AS result_{index}" for index, sql in enumerate(expressions))
    try:
        with _database().cursor() as cursor:
            relation = cursor.from_arrow(table.__arrow_c_stream__()).project(selected)
            found = pa.RecordBatchReader.from_stream(relation).read_all()
    except (duckdb.Error, pa.ArrowException, OSError) as error:  # Arrow passes on an error in a late row.
        raise SqlError(str(error).partition("\n")[0].rpartition(" Error: ")[2].rstrip(".")) from None
    return [column.combine_chunks() for column in found.columns]


def _plain(array: pa.Array) -> pa.Array:
    """Decode categories, and make NaN missing, as it is everywhere in dboost. DuckDB takes it for the largest."""
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if pa.types.is_floating(array.type) and pc.any(is_nan := pc.is_nan(array)).as_py():
        return pc.if_else(is_nan, pa.nulls(1, array.type)[0], array)
    return array


@cache
def _database() -> Any:
    import duckdb

    database = duckdb.connect(config=_SEALED)
    # Every worker must pick the same rows, whatever its own time zone and calendar are.
    database.execute("SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'")
    database.execute("SET lock_configuration = true")
    return database
