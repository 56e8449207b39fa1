"""What Iceberg's metadata says about the values of one column in a manifest or a data file."""

import struct
from typing import Any

import numpy as np
import pyarrow as pa
from pyiceberg.conversions import from_bytes

from dboost.storage.sources.core.bounds import Extent

_PERIODS = {"year": "Y", "month": "M", "day": "D", "hour": "h"}


def manifest_extent(manifest: Any, spec: Any, field: Any, declared: pa.DataType) -> Extent:
    """Bound a column by the range of the manifest's partitions."""
    for partition, summary in zip(spec.fields, manifest.partitions or (), strict=False):
        if _keeps_order(partition, field):
            stored = partition.transform.result_type(field.field_type)
            low, high = (_decode(stored, end) for end in (summary.lower_bound, summary.upper_bound))
            extent = _of_partitions(partition, low, high, declared)
            return extent._replace(may_be_missing=summary.contains_null)
    return Extent()


def file_extent(file: Any, spec: Any, field: Any, declared: pa.DataType) -> Extent:
    """Bound a column by the file's own statistics, or else by its partition."""
    ends = [
        _decode(field.field_type, (x or {}).get(field.field_id))
        for x in (file.lower_bounds, file.upper_bounds)
    ]
    if None not in ends:
        return Extent(ends[0], ends[1], (file.null_value_counts or {}).get(field.field_id) != 0)
    for position, partition in enumerate(spec.fields):
        if _keeps_order(partition, field):
            if (value := file.partition[position]) is None:
                return Extent(may_be_present=False)
            return _of_partitions(partition, value, value, declared)._replace(may_be_missing=False)
    return Extent()


def _keeps_order(partition: Any, field: Any) -> bool:
    return partition.source_id == field.field_id and str(partition.transform) in ("identity", *_PERIODS)


def _of_partitions(partition: Any, low: Any, high: Any, declared: pa.DataType) -> Extent:
    """Return the values that lie in a range of partitions. A period is numbered from 1970."""
    if (period := _PERIODS.get(str(partition.transform))) is None:
        return Extent(low, high)
    if low is None or high is None or low <= 0:  # Early writers put dates before 1970 one period too late.
        return Extent()
    unit = declared.unit if pa.types.is_timestamp(declared) else "D"
    first, after = np.array([low, high + 1], f"M8[{period}]").astype(f"M8[{unit}]").astype(np.int64).tolist()
    return Extent(first, after - 1)


def _decode(kind: Any, packed: bytes | None) -> Any:
    # A bound of four bytes in a column of times was written while the column held dates.
    if packed is None or (str(kind).startswith("timestamp") and len(packed) < 8):
        return None
    try:
        return from_bytes(kind, packed)
    except (struct.error, TypeError, ValueError):
        return None
