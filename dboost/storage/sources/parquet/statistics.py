"""The least and greatest values that a Parquet footer records for each row group."""

from collections.abc import Callable, Iterator
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq

from dboost.storage.sources.core.bounds import Bounds, Extent
from dboost.storage.sources.core.column_types import flat_type, value_type
from dboost.storage.sources.core.flat_schema import FieldPath

Wanted = Callable[[pa.Schema], list[tuple[FieldPath, pa.Field]]]
"""Given a file's schema, this returns the fields whose statistics are of use, each with its path."""


def fields_of(
    fields: pa.Schema | pa.StructType, above: FieldPath = ()
) -> Iterator[tuple[FieldPath, pa.Field]]:
    """Yield every field with its path, also the structs and the fields within them."""
    for field in fields:
        yield (path := (*above, field.name)), field
        if pa.types.is_struct(field.type):
            yield from fields_of(field.type, path)


def read_statistics(
    reader: pq.ParquetReader, fields: list[tuple[FieldPath, pa.Field]]
) -> dict[FieldPath, Bounds]:
    """Return the bounds of those of the fields that hold single values."""
    if not fields:
        return {}
    metadata = reader.metadata
    columns = {tuple(path): index for index, path in enumerate(reader.column_paths)}
    groups = [metadata.row_group(group) for group in range(metadata.num_row_groups)]
    return {
        path: Bounds.of_extents(
            [_extent(group.column(columns[path]), field.type) for group in groups], value_type(field.type)
        )
        for path, field in fields
        if path in columns and flat_type(field.type) is not None
    }


def _extent(chunk: pq.ColumnChunkMetaData, stored: pa.DataType) -> Extent:
    if (statistics := chunk.statistics) is None:
        return Extent()
    missing = statistics.null_count if statistics.has_null_count else None
    extent = Extent(may_be_missing=missing != 0, may_be_present=missing != chunk.num_values)
    try:
        low, high = (statistics.min, statistics.max) if statistics.has_min_max else (None, None)
    except (OverflowError, ValueError):  # Python has no such date, or the writer cut a character in two.
        return extent
    # Some versions of Arrow give a decimal's digits without its point.
    is_unscaled = pa.types.is_decimal(stored) and not isinstance(low, Decimal)
    return extent if is_unscaled else extent._replace(low=low, high=high)
