"""Contributions in the form that the plots of the `shap` package take."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from dboost.errors import DBoostError, import_extra
from dboost.kernels.jit import Array
from dboost.model.explainer import Explainer
from dboost.model.values import Family, family_of, numbers_of
from dboost.training.scoring.row_sample import join_batches


def shap_explanation(explainer: Explainer, batches: Iterable[pa.RecordBatch]) -> Any:
    shap = import_extra("shap", "shap", "This makes an explanation for shap's plots", DBoostError)
    predictor, ensemble = explainer.predictor, explainer.predictor.ensemble
    rows = join_batches(batches)
    values = explainer.explain(predictor.encode(rows, Counter())).transpose(2, 1, 0)
    values = values[..., 0] if ensemble.outputs == 1 else values
    columns = [rows[name] for name in ensemble.inputs]
    shown = np.empty((len(rows), len(columns)), object)
    for position, column in enumerate(columns):
        shown[:, position] = column.to_pylist() if family_of(column.type) is Family.TEXT else _shown(column)
    return shap.Explanation(
        values[:, :-1],
        base_values=values[:, -1],
        data=np.column_stack(list(map(_plotted, columns))),
        display_data=shown,
        feature_names=list(ensemble.inputs),
        output_names=None if ensemble.outputs == 1 else ensemble.output_names,
    )


def _shown(column: pa.Array) -> Any:
    return (
        numbers_of(column) if family_of(column.type) is Family.NUMBER else list(map(str, column.to_pylist()))
    )


def _plotted(column: pa.Array) -> Array:
    """Plots place and colour points by numbers, so each text gets one."""
    return numbers_of(column.dictionary_encode().indices if family_of(column.type) is Family.TEXT else column)
