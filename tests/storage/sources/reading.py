"""Reading a whole source in tests, with the promises of `Source.read` checked on the way."""

import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from dboost.storage.sources.core.column_types import is_delivered_as
from dboost.training.protocol.source import Column, ReadLimits, Source

DEFAULT_LIMITS = ReadLimits()


def read_all(
    source: Source, names: Sequence[str] | None = None, limits: ReadLimits = DEFAULT_LIMITS
) -> dict[str, list[Any]]:
    """Read a pickled copy, as a worker does. With no names, read every readable column."""
    columns = columns_of(source)
    names = names or [name for name, column in columns.items() if not column.unreadable]
    values: dict[str, list[Any]] = {name: [] for name in names}
    for batch in pickle.loads(pickle.dumps(source)).read(names, limits):
        batch.validate(full=True)
        assert 1 <= batch.num_rows <= limits.batch_rows
        assert batch.schema.names == list(names)
        for name in names:
            assert is_delivered_as(batch[name].type, columns[name].type)
            values[name] += batch[name].to_pylist()
    assert all(len(column) == source.rows for column in values.values())
    return values


def columns_of(source: Source) -> dict[str, Column]:
    return {column.name: column for column in source.columns}


def write(path: Path, columns: Any, **options: Any) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(columns if isinstance(columns, pa.Table) else pa.table(columns), path, **options)
    return path
