"""What runs beside the scheduler: the decisions that need every shard's reply."""

import time
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from dboost.errors import DataError, ModelError
from dboost.kernels.jit import Array
from dboost.model.encodings import CalendarPart, Encoding, Statistic
from dboost.model.ensemble import Ensemble
from dboost.training.protocol.requests import Request, Shards
from dboost.training.protocol.resources import Result
from dboost.training.reducer.booster import Booster, FitPlan, Round, RoundMetrics
from dboost.training.reducer.conversion import ForeignTreeError


class FitProgress(NamedTuple):
    """A fit's latest round, and the monotonic time at which it ended. `fit` tells one fit from the next."""

    fit: object
    done: int
    total: int
    metrics: RoundMetrics
    time: float


class Reducer:
    """Picks the splits of one job. It may keep `memory` bytes in histograms."""

    def __init__(self, shards: Shards, memory: int, threads: int) -> None:
        self._shards, self._new_booster = shards, partial(Booster, shards, memory, threads)
        self._booster: Booster | None = None
        self._rounds = range(0)
        self.threads = threads
        self.progress: FitProgress | None = None
        """Any thread may read this."""

    def ask(self, request: Request[Result]) -> Result:
        return self._shards.ask(request)

    def joins(self) -> int:
        return self._shards.joins()

    def begin(
        self, plan: FitPlan, initial: Ensemble | None, resumed: Ensemble | None
    ) -> tuple[Array, tuple[Encoding, ...]]:
        """Start a fit, and replay a checkpoint's rounds. Returns the base score and the trees' features."""
        self._booster = self.progress = None  # Frees the last fit's histograms first.
        inherited = initial.best_iteration if initial else 0
        self._rounds = range(inherited, inherited + plan.spec.params.n_estimators)
        for attempt in [plan, *([plan.with_statistics_of(resumed)] if resumed else [])]:
            with suppress(ForeignTreeError):
                booster = self._retrace(attempt, initial) or self._new_booster(attempt, initial)
                begun = booster.base_score, booster.layout.encodings  # Replaying may choose the bins again.
                if resumed:
                    booster.resume(resumed)
                self._booster = booster
                return begun
        raise ModelError("The checkpoint's trees do not fit this job's bins. Delete it to start afresh.")

    def _retrace(self, plan: FitPlan, initial: Ensemble | None) -> Booster | None:
        """Replay a model that has added features, if it was trained on these rows. Otherwise return None.

        With target statistics, its predictions for its own training rows have seen their labels, so they need their
        out-of-fold scores. With calendar features, the fit then goes on with the parts that it chose at first.
        """
        if initial is None or not any(isinstance(x, Statistic | CalendarPart) for x in initial.encodings):
            return None
        is_of_first_release = not initial.setup
        for attempt in [plan, *([plan.with_statistics_of(initial)] if is_of_first_release else [])]:
            with suppress(ForeignTreeError, DataError):  # A fit from scratch may need labels that these lack.
                booster = self._new_booster(attempt, None)
                booster.replay(initial, initial.best_iteration)
                return booster
        return None

    def start_trial(self, plan: FitPlan) -> Booster:
        """Start a fit whose rounds the caller of this method grows, and that makes no model."""
        self._booster = self.progress = None
        return self._new_booster(plan, None)

    def validate(self) -> RoundMetrics:
        assert self._booster is not None
        return self._booster.validate()

    def boost(self, is_last: bool) -> Round:
        assert self._booster is not None
        grown, rounds = self._booster.boost(is_last), self._rounds
        done = self._booster.finished - rounds.start
        self.progress = FitProgress(rounds, done, len(rounds), grown.metrics, time.monotonic())
        return grown
