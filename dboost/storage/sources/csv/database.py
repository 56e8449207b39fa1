"""The calls to DuckDB. It reads only temporary copies, and so never sees a URL or a credential."""

import os
from functools import cache
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa

from dboost.errors import import_extra

# With one thread, DuckDB runs each query on the thread that asks, so Dask decides how many cores work.
_SETTINGS = {"autoinstall_known_extensions": False, "autoload_known_extensions": False, "threads": 1}


class RefusedError(Exception):
    """DuckDB cannot read the text with these options."""


def call_on_text(function: str, text: bytes, **options: Any) -> pa.Table:
    """Return what `read_csv` or `sniff_csv` gives. Options that are None are left to DuckDB."""
    duckdb = import_extra("duckdb", "csv", "The data is a CSV file")
    given = "".join(f", {key} = {literal(value)}" for key, value in options.items() if value is not None)
    with TemporaryDirectory(prefix="dboost-") as folder, _database(duckdb).cursor() as cursor:
        with open(path := os.path.join(folder, "rows.csv"), "wb") as file:
            file.write(text)
        try:
            query = f"FROM {function}({literal(path)}, quote = '\"', comment = ''{given})"
            return pa.RecordBatchReader.from_stream(cursor.sql(query)).read_all()
        except (duckdb.Error, OSError, UnicodeError) as error:
            raise RefusedError(str(error)) from None


def evaluate(expression: str, cells: pa.Array) -> pa.Array:
    """Return the value of an SQL expression for each `cell`."""
    duckdb = import_extra("duckdb", "csv", "The data is a CSV file")
    with _database(duckdb).cursor() as cursor:
        rows = cursor.from_arrow(pa.RecordBatch.from_arrays([cells], ["cell"]).__arrow_c_stream__())
        return (
            pa.RecordBatchReader.from_stream(rows.project(expression)).read_all().column(0).combine_chunks()
        )


def literal(value: Any) -> str:
    """Spell a value in SQL."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{literal(key)}: {literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    return "'" + value.replace("'", "''") + "'" if isinstance(value, str) else str(value)


@cache
def _database(duckdb: Any) -> Any:
    return duckdb.connect(config=_SETTINGS)
