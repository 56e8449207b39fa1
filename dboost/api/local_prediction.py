"""Applying a model to data in this process, with the results in memory."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dboost.api.features import open_features, opened_here
from dboost.api.lazy_prediction import filter_lazily, predict_lazily
from dboost.api.prediction_threads import map_in_threads, thread_limit, threads_for_rows
from dboost.api.selection import Selection
from dboost.kernels.jit import Array
from dboost.model.predictor import Predictor
from dboost.model.unseen import add_unseen
from dboost.storage.sources import open_source
from dboost.storage.sources.memory.dask_collections import is_collection
from dboost.training.protocol.partition import SCORED, Partition
from dboost.training.protocol.source import ReadLimits


@dataclass(frozen=True)
class RowFunction:
    """Applies a function of the encoded features, such as scores or SHAP values, to every row of some data."""

    predictor: Predictor
    compute: Callable[[Array], Array]
    """This takes what `Predictor.encode` gives, and returns an array with a row for each row of data."""
    width: int
    """Each row gets about this many numbers."""
    names: Any
    """These name the result's columns if it is a Dask DataFrame."""
    unseen: Counter[str]
    """The counts of new categories are added to this."""

    def __call__(self, data: Any, options: Mapping[str, Any]) -> Any:
        """Return a NumPy array, or a lazy collection if the data is a Dask collection."""
        ensemble = self.predictor.ensemble
        if is_collection(data):
            check = partial(open_features, ensemble, open_data=open_source)
            data = filter_lazily(data, list(ensemble.inputs), Selection(options))
            return predict_lazily(
                data,
                len(ensemble.inputs),
                self.names,
                partial(replace(self, unseen=Counter()), options={"n_threads": 1}),
                check,
            )
        with opened_here(ensemble, data, options) as source:
            threads = threads_for_rows(source.rows, thread_limit(options))
            results = map_in_threads(self._work, Partition(SCORED, source).split(threads))
        add_unseen(self.unseen, sum((unseen for _, unseen in results), Counter()))
        parts = [part for parts, _ in results for part in parts]
        return np.concatenate(parts) if parts else self.compute(self.predictor.no_rows)

    def _work(self, partition: Partition) -> tuple[list[Array], Counter[str]]:
        predictor, unseen = self.predictor, Counter[str]()
        batches = (batch for _, batch in partition.read(predictor.columns, ReadLimits()))
        slices = (part for batch in batches for part in predictor.encode_slices(batch, unseen, self.width))
        return [self.compute(matrix) for _, _, matrix in slices], unseen
