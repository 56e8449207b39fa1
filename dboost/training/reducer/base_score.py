"""The reducer's side of a fit before its first round: class weights and the base score."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from dboost.errors import DataError
from dboost.kernels.jit import Array
from dboost.learning.merging import ExactSum
from dboost.model.links import class_count
from dboost.training.leaf_refit import refit_leaves
from dboost.training.protocol.messages import FitSpec, RoundUpdate, StartingSums
from dboost.training.protocol.requests import Shards
from dboost.training.worker.requests import AddRounds, BeginFit, SumForBaseScore


def begin(shards: Shards, spec: FitSpec) -> tuple[FitSpec, StartingSums]:
    """Returns the spec with balanced class weights settled."""
    shards.ask(BeginFit(spec))
    started = shards.ask(SumForBaseScore())
    if started.weight == ExactSum() or (spec.holdout and started.held_rows == 0):
        what = "queries with a relevant row" if spec.objective.needs_queries else "rows or groups"
        raise DataError(
            f"There are too few {what} to {'both train and validate' if spec.holdout else 'train'} on."
        )
    if started.classes is None:
        return spec, started
    params = replace(spec.params, class_weight=None)
    return begin(shards, replace(spec, params=params, class_weights=_balance(spec, started.classes)))


def _balance(spec: FitSpec, totals: Mapping[int, ExactSum]) -> tuple[float, ...]:
    """Give every class that has training rows the same total, apart from any weight that it already had."""
    given = spec.class_weights or (1.0,) * (class_count(spec.objective.link, spec.objective.outputs) or 0)
    own = {code: float(total) / given[code] for code, total in sorted(totals.items()) if total != ExactSum()}
    mean = sum(own.values()) / len(own)
    return tuple(weight * mean / own.get(code, mean) for code, weight in enumerate(given))


def add_base_score(shards: Shards, spec: FitSpec, started: StartingSums) -> Array:
    if spec.objective.leaf_quantiles is None:
        base = np.asarray(spec.objective.base_score(started.start), np.float64).reshape(
            spec.objective.outputs
        )
    else:
        roots = np.arange(spec.objective.outputs)
        base = refit_leaves(shards, spec, roots, roots, roots)
    shards.ask(AddRounds([RoundUpdate.constant(base)], is_base_score=True))
    return base
