"""The register of formats. Data is read by the first format in its list that recognises it."""

from dboost.storage.sources.csv import files as csv
from dboost.storage.sources.memory import arrow_streams, frames, sparse
from dboost.storage.sources.parquet import reader as parquet
from dboost.storage.sources.tables import delta, refusals
from dboost.storage.sources.tables.iceberg import finding as iceberg
from dboost.storage.sources.zarr import reader as zarr

_TABLES = (delta.FORMAT, iceberg.FORMAT, iceberg.METADATA_FILE)
# Parquet comes last because it takes any file.
STORED = (*_TABLES, *refusals.FORMATS, zarr.FORMAT, csv.FORMAT, parquet.FORMAT)
# Sparse matrices come before NumPy's arrays, because either may be wrapped in a `NamedArray`.
OBJECTS = (frames.ARROW, sparse.FORMAT, frames.NUMPY, frames.NAMED_COLUMN, frames.PANDAS, frames.POLARS)
# Tables in memory can be streamed too, but are read as `OBJECTS`.
STREAMS = arrow_streams.FORMATS
