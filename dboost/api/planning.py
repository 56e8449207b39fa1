"""From the keywords of a call to the job that a fit runs."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

from dboost.api.earlier import EarlierFits
from dboost.api.progress import Display
from dboost.errors import ParameterError
from dboost.learning.schedule import with_listed_rates
from dboost.params import GROUPS, split_keywords
from dboost.runtime.session import Session
from dboost.training.dataset.schema import Roles
from dboost.training.driver import inheritance
from dboost.training.driver.defaults import defaults_for_levels, defaults_for_shape, with_defaults, with_share
from dboost.training.driver.fit import Job
from dboost.training.driver.loop import Cutoff
from dboost.training.driver.preparation import Preparation
from dboost.training.protocol.holdout import Holdout
from dboost.training.protocol.partition import TRAIN
from dboost.training.protocol.source import Source

VALID = "valid"
Targets = str | Sequence[str] | None


def plan(
    session: Session,
    source: Source,
    roles: Roles,
    valid: Any,
    parameters: Mapping[str, Any],
    earlier: EarlierFits,
    started: float,
) -> Job:
    """Settle the parameters and open the validation data. Refuse what can be refused before any row is read.

    `started` is the `time.monotonic` of the call.
    """
    inherited = earlier.inherited(roles.inputs)
    keywords = with_defaults(parameters, inherited | earlier.recorded())
    keywords = defaults_for_levels(keywords, source.rows) | keywords
    keywords = (
        defaults_for_shape(source.rows, len(roles.inputs), keywords.get("boosting", "gradient")) | keywords
    )
    _, params, continuing, monitor, *_ = split_keywords(keywords, *GROUPS)
    if earlier.initial and not earlier.saved:
        inheritance.check_objective_is_given(earlier.initial, params)
    # Asking for subsample="auto" leaves it to the data, as giving nothing does.
    chosen = [
        name
        for name, value in (inherited | dict(parameters)).items()
        if name != "subsample" or value != "auto"
    ]
    done = earlier.initial.best_iteration if earlier.initial else 0
    job = Job(
        with_share(with_listed_rates(params, done), source.rows),
        monitor,
        earlier.initial,
        *_validation(session, valid, params.random_state),
        earlier.checkpoints,
        continuing.checkpoint_every,
        earlier.derived(chosen),
        Cutoff(started + (monitor.time_limit or math.inf)),
    )
    if earlier.checkpoints:
        earlier.checkpoints.check(session.footprint)
    job.check(roles)
    return job


def _validation(session: Session, valid: Any, seed: int) -> tuple[dict[str, Source], Holdout | None]:
    if isinstance(valid, Real):
        if not 0 < float(valid) < 1:
            raise ParameterError(f"valid must be data, or a share above 0 and below 1, not {valid!r}.")
        return {}, Holdout.of_share(VALID, float(valid), seed)
    tables = valid if isinstance(valid, Mapping) else {} if valid is None else {VALID: valid}
    if TRAIN in tables:
        raise ParameterError(
            f"A validation set cannot be named {TRAIN!r}, which the history uses for the training loss."
        )
    return {str(name): session.open(table) for name, table in tables.items()}, None


@dataclass(frozen=True)
class Fitting:
    """A call's data, which is summarised and held for it, and the job that its keywords ask for."""

    data: Preparation
    job: Job
    earlier: EarlierFits
    display: Display
    session: Session
    implied: Mapping[str, Any] = field(default_factory=dict)
    """The keywords that `prepare` was given for all its fits."""

    def job_for(self, parameters: Mapping[str, Any], holdout: Holdout | None) -> Job:
        """Plan another job on this data. It scores the rows of `holdout`, or else the call's validation sets."""
        data, valid = self.data, 0.5 if holdout else self.job.validation  # Any share stands for the holdout.
        parameters = {**self.implied, **parameters}
        job = plan(self.session, data.source, data.roles, valid, parameters, self.earlier, time.monotonic())
        return replace(job, holdout=holdout)
