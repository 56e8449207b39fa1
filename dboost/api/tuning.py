"""`dboost.tune`."""

import math
import time
from dataclasses import dataclass, replace
from typing import Any

from dboost.api.fitting import open_fitting
from dboost.api.model import Model
from dboost.api.planning import Targets
from dboost.api.progress import Display
from dboost.params import GROUPS, MonitorParams, RuntimeParams, TuneParams, split_keywords
from dboost.training.driver.category_values import with_category_values
from dboost.training.driver.loop import Cutoff
from dboost.training.tuning.final import fit_winner
from dboost.training.tuning.sampler import import_optuna
from dboost.training.tuning.search import Trial
from dboost.training.tuning.start import search_parameters

_SPARE_SHARE = 0.02  # This share of the time is for assembling the model and closing the data.
_NOT_OF_THE_MODEL = ("target", "callbacks", "checkpoint", "checkpoint_every")


class _UnlessTrials(int):
    """The default time limit, which holds only if no number of trials is given."""


_MINUTE = _UnlessTrials(60)


@dataclass(frozen=True)
class Tuning:
    """What `tune` found."""

    model: Model
    parameters: dict[str, Any]
    """The keywords with which `train` makes the model again, given the same data, target and `valid`."""
    trials: tuple[Trial, ...]


def tune(
    data: Any,
    target: Targets = None,
    time_limit: float | None = _MINUTE,
    trials: int | None = None,
    *,
    valid: Any = None,
    client: Any = None,
    **parameters: Any,
) -> Tuning:
    """Search for the best parameters, and fit a model with them. This needs the tune extra.

    Parameters
    ----------
    time_limit
        Seconds for the whole call, the final fit included. By default 60, or no limit if `trials` is given.
    trials
        How many settings to try. With no `time_limit`, the result is then the same on any runner and machine.
    valid
        As for `train`. It judges the trials and stops the final fit, and is never learnt from.
    **parameters
        Those of `train`. The search holds them fixed.
    """
    started = time.monotonic()
    trials = TuneParams(trials=trials).trials
    seconds = MonitorParams(time_limit=None if trials and time_limit is _MINUTE else time_limit).time_limit
    cutoff = Cutoff(started + (1 - _SPARE_SHARE) * (seconds or math.inf))
    split_keywords(parameters, *GROUPS, also=("valid", "client", "trials"))
    import_optuna()
    if parameters.get("early_stopping_rounds") is None:  # This is the default, and fixes nothing.
        parameters.pop("early_stopping_rounds", None)
    # The trials have rows to score, even if the call gives none.
    watching = MonitorParams.own_keywords(parameters)
    opening = {name: x for name, x in parameters.items() if name not in watching}
    with open_fitting(data, target, valid, client, opening, "tuning") as fitting:
        display = fitting.display
        job = replace(fitting.job, monitor=MonitorParams(**watching), cutoff=cutoff)
        with display.timing("Searching"):
            search = search_parameters(fitting.data, job, fitting.job_for, parameters, trials, Display(False))
        ensemble, keywords = fit_winner(search, job, display)
        ensemble = with_category_values(ensemble, fitting.data)
    left_out = {*_NOT_OF_THE_MODEL, *RuntimeParams.own_keywords(parameters)}
    chosen = {name: value for name, value in keywords.items() if name not in left_out}
    return Tuning(Model(ensemble, display.seconds), chosen, tuple(search.trials))
