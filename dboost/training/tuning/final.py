"""The fit that a search returns, and the keywords with which `train` repeats it."""

import math
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from dboost.model.ensemble import Ensemble
from dboost.params import PATIENT_ROUNDS
from dboost.training.driver.fit import Job
from dboost.training.driver.loop import Cutoff
from dboost.training.driver.survival import ESTIMATED
from dboost.training.protocol.runner import Progress
from dboost.training.tuning.comparison import counted
from dboost.training.tuning.fitter import Fitted
from dboost.training.tuning.search import ParameterSearch

_STOPPING = ("early_stopping_rounds", "min_delta")
_USED_SHARE, _TIMING_SHARE, _TIMED_ROUNDS = 0.85, 0.08, 30
_LEEWAY = 1.5  # If folds have estimated the rounds, the validation data may change them by this factor.


class _Plan(NamedTuple):
    keywords: Mapping[str, Any]
    expected_rounds: int = 0
    least_rounds: int = 1


def fit_winner(search: ParameterSearch, job: Job, progress: Progress) -> tuple[Ensemble, dict[str, Any]]:
    """Fit the winner on all the training rows, before the deadline of the call's `job`."""
    fitter, given, changes = search.fitter, search.given_split, search.winner.changes
    # Which set is watched can change the categories' statistics, and a continued model may keep no new round.
    keeps_stopping = bool(len(job.validation) > 1 or job.initial or fitter.given.keys() & _STOPPING)
    plan = _plan(search, job.cutoff, keeps_stopping)
    keywords = {**changes, **plan.keywords, **fitter.given}
    if "n_estimators" in plan.keywords:
        keywords["n_estimators"] = min(keywords["n_estimators"], plan.keywords["n_estimators"])
    if given is None:
        keywords = _without(keywords, "eval_metric", *_STOPPING)
    elif not keywords.get("early_stopping_rounds"):
        keywords = _without(keywords, *_STOPPING)
    fitted = fitter.fit(keywords, given.holdout if given else None, job.cutoff, progress)
    if given and fitter.picks_rounds:
        score = fitter.score(fitted, given, plan.least_rounds)
        if fitted.ran_out_of_time and fitted.rounds < plan.expected_rounds and search.spare:
            spare = fitter.score(search.spare, given)
            if spare.loss < score.loss:
                fitted, score, keywords = search.spare, spare, {**search.base, **changes, **fitter.given}
        if not keeps_stopping:
            best = replace(fitted.ensemble, best_iteration=score.best_round)
            fitted = fitted._replace(ensemble=best, rounds=score.best_round)
            keywords = _without(keywords, *_STOPPING)
    # These were estimated for the planned rounds, of which the model may keep only some.
    keywords |= {name: x for name in ESTIMATED if (x := fitted.ensemble.parameters[name]) is not None}
    if not (fitter.picks_rounds or fitted.ran_out_of_time):
        return fitted.ensemble, keywords
    return _as_if_planned(fitted, job), keywords | {"n_estimators": fitted.rounds}


def _without(keywords: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in keywords.items() if name not in names}


def _plan(search: ParameterSearch, cutoff: Cutoff, keeps_stopping: bool) -> _Plan:
    """Choose the lowest learning rate that there is time for, and the rounds for it."""
    if not (search.fitter.picks_rounds and search.winner.scores):
        return _Plan({})
    rounds, affordable = search.final_rounds, math.inf
    if rounds.rate and math.isfinite(cutoff.deadline):
        pace = rounds.pace or _time_a_round(search, cutoff)
        affordable = _USED_SHARE * cutoff.seconds_left / pace
    rate = rounds.lowest_rate(min(affordable, search.fitter.given.get("n_estimators", math.inf)))
    keywords, needed = {"learning_rate": rate} if rate else {}, rounds.needed(rate)
    if search.given_split is None:
        return _Plan(keywords | {"n_estimators": needed})
    if len(counted(rounds.scores)) > 1 and not keeps_stopping:
        least, most = math.ceil(needed / _LEEWAY), math.ceil(needed * _LEEWAY)
        return _Plan(keywords | {"n_estimators": most}, needed, least)
    stopping = {
        "n_estimators": max(PATIENT_ROUNDS, 2 * needed),
        "early_stopping_rounds": rounds.patience(rate),
    }
    return _Plan(keywords | stopping, needed)


def _time_a_round(search: ParameterSearch, cutoff: Cutoff) -> float:
    """Time a few rounds on all the rows, where the trials had only samples or came from checkpoints."""
    fitter = search.fitter
    split, began = replace(search.winner.scores[0].split, sampling={}), time.monotonic()
    brief = replace(fitter, given={**fitter.given, "n_estimators": _TIMED_ROUNDS}, has_checkpoints=False)
    until = Cutoff(began + _TIMING_SHARE * cutoff.seconds_left)
    fitted = brief.trial_fit({**search.base, **search.winner.changes}, split, until)
    return (time.monotonic() - began) / fitted.rounds


def _as_if_planned(fitted: Fitted, job: Job) -> Ensemble:
    """Return the model that a fit would have made if `n_estimators` had been just these rounds."""
    ensemble, total = fitted.ensemble, fitted.rounds + (job.initial.best_iteration if job.initial else 0)
    history = {
        name: {metric: x[:total] for metric, x in named.items()} for name, named in ensemble.history.items()
    }
    setup = {
        **ensemble.setup,
        "derived": [name for name in ensemble.setup["derived"] if name != "n_estimators"],
    }
    if ensemble.samples:
        setup["samples"] = [list(sample) for sample in ensemble.samples if sample.first_round <= total]
    parameters = {**ensemble.parameters, "n_estimators": fitted.rounds}
    return replace(
        ensemble, rounds=ensemble.rounds[:total], history=history, parameters=parameters, setup=setup
    )
