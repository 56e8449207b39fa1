"""Opening the data that a model is applied to."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from dboost.api.selection import open_selected
from dboost.model.ensemble import Ensemble
from dboost.model.values import Family
from dboost.params import RowParams, RuntimeParams, split_keywords
from dboost.runtime.session import LocalSession
from dboost.storage.sources.csv.options import Expected
from dboost.storage.sources.memory.dask_collections import is_collection
from dboost.storage.sources.memory.frames import NamedArray
from dboost.storage.sources.memory.sparse import is_sparse
from dboost.training.dataset.schema import Schema
from dboost.training.protocol.source import ReadLimits, Source


def open_features(ensemble: Ensemble, data: Any, open_data: Callable[[Any], Source]) -> Source:
    """Open data that must have the model's feature columns, and its offset."""
    is_array = (
        isinstance(data, np.ndarray)
        or is_sparse(data)
        or (is_collection(data) and not hasattr(data, "columns"))
    )
    schema = Schema(open_data(NamedArray(data, list(ensemble.inputs)) if is_array else data))
    schema.require_features(ensemble)
    if ensemble.target.offset is not None:
        schema.require({ensemble.target.offset: Family.NUMBER}, "offset")
    return schema.source


@contextmanager
def opened_here(ensemble: Ensemble, data: Any, options: Mapping[str, Any]) -> Iterator[Source]:
    """Open the rows that `options` choose, for reading in this process."""
    runtime, _ = split_keywords(options, RuntimeParams, RowParams)
    with LocalSession(runtime, Expected.of(ensemble)) as session:
        yield open_features(ensemble, data, open_selected(options, session))


def batches_of(
    ensemble: Ensemble, data: Any, columns: Sequence[str], options: Mapping[str, Any]
) -> Iterator[pa.RecordBatch]:
    with opened_here(ensemble, data, options) as source:
        yield from source.read(columns, ReadLimits())
