"""Settling what a search may vary, and running it."""

from collections.abc import Callable, Mapping
from typing import Any

from dboost.learning.boosting import STRATEGIES
from dboost.params import MANY_OUTPUTS
from dboost.training.driver.fit import Fit, Job
from dboost.training.driver.preparation import Preparation
from dboost.training.protocol.bin_layout import SMALL_CATEGORIES
from dboost.training.protocol.holdout import Holdout
from dboost.training.protocol.runner import Progress
from dboost.training.tuning.fitter import Fitter, no_messages
from dboost.training.tuning.rounds import trial_rounds
from dboost.training.tuning.search import ParameterSearch
from dboost.training.tuning.splits import LARGE_SEARCH_ROWS, plan_splits


def search_parameters(
    data: Preparation,
    job: Job,
    job_for: Callable[[Mapping[str, Any], Holdout | None], Job],
    given: Mapping[str, Any],
    trials: int | None,
    silence: Progress,
) -> ParameterSearch:
    """`job` is what `train` would run with the `given` keywords, and `job_for` plans the search's own fits."""
    with no_messages():
        fit = Fit(data, job, silence)
    fit.write_pages()
    is_sequential = STRATEGIES[job.params.boosting].is_sequential
    # With early stopping, n_estimators is only a limit.
    picks_rounds = is_sequential and ("n_estimators" not in given or "early_stopping_rounds" in given)
    has_many_outputs = fit.objective.outputs >= MANY_OUTPUTS  # A tree for each would take too long to try.
    is_settled = {
        "learning_rate": picks_rounds or not is_sequential,  # It is then sized to the time, and not searched.
        "vector_leaves": fit.objective.outputs == 1 or has_many_outputs,
        "subsample": data.source.rows >= LARGE_SEARCH_ROWS,
        "threshold_tolerance": data.source.rows >= LARGE_SEARCH_ROWS,
        "category_statistics": max(data.cardinalities.values(), default=0) <= SMALL_CATEGORIES,
    }
    fixed = [*given, *(name for name, holds in is_settled.items() if holds)]
    if picks_rounds:
        base = trial_rounds("learning_rate" in given)
    else:
        # This patience never stops a fit, but has it watch the right validation set.
        base = dict.fromkeys(["n_estimators", "early_stopping_rounds"], job.params.n_estimators)
    if has_many_outputs:
        base["vector_leaves"] = fit.params.vector_leaves
    fitter = Fitter(data, job_for, given, silence, -1 if fit.metrics[0].higher_is_better else 1, picks_rounds)
    search = ParameterSearch(fitter, plan_splits(data, job, fit, given), base, job.cutoff.deadline)
    search.run(trials, fixed, job.params.random_state)
    return search
