"""Running the fits of a search."""

import hashlib
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from dboost.model.ensemble import Ensemble
from dboost.training.driver.fit import Fit, Job
from dboost.training.driver.loop import Cutoff
from dboost.training.driver.preparation import Preparation
from dboost.training.protocol.holdout import Holdout
from dboost.training.protocol.partition import TRAIN
from dboost.training.protocol.runner import Progress
from dboost.training.tuning.splits import Split

logger = logging.getLogger("dboost")

_SMOOTHING = 20  # A round's loss is averaged with those of the rounds within one twentieth of its number.


class Fitted(NamedTuple):
    ensemble: Ensemble
    rounds: int
    """How many rounds the fit has, apart from those of its `init_model`."""
    seconds: float | None
    """This is None if the fit went on from a checkpoint."""
    ran_out_of_time: bool


class Score(NamedTuple):
    """What a search remembers of one fit."""

    split: Split
    loss: float
    """The watched metric, negated if higher is better."""
    best_round: int
    rounds: int
    seconds: float | None
    ran_out_of_time: bool


@dataclass(frozen=True)
class Fitter:
    data: Preparation
    job_for: Callable[[Mapping[str, Any], Holdout | None], Job]
    given: Mapping[str, Any]
    """The keywords that the user has fixed."""
    silence: Progress
    sign: int
    """This is -1 if a higher score is better, and else 1."""
    picks_rounds: bool
    """Whether the number of rounds is free, so that a fit counts at its best round and not at its last."""
    has_checkpoints: bool = True

    def fit(
        self, keywords: Mapping[str, Any], holdout: Holdout | None, cutoff: Cutoff, progress: Progress
    ) -> Fitted:
        """Run one fit. Each has a checkpoint of its own, so a search that is run again retraces its steps."""
        started, job = time.monotonic(), replace(self.job_for(keywords, holdout), cutoff=cutoff)
        if checkpoints := job.checkpoints if self.has_checkpoints else None:
            chosen = sorted((name, x) for name, x in keywords.items() if name not in self.given)
            about = repr([chosen, holdout and (holdout.name, holdout.order, holdout.until)])
            checkpoints = checkpoints.within(f"fit-{hashlib.sha256(about.encode()).hexdigest()[:16]}")
        fit, saved = Fit(self.data, job, progress), checkpoints.load() if checkpoints else None
        ensemble = fit.run(holdout, checkpoints, saved)
        rounds = len(ensemble.rounds) - (job.initial.best_iteration if job.initial else 0)
        return Fitted(ensemble, rounds, None if saved else time.monotonic() - started, fit.ran_out_of_time)

    def trial_fit(self, keywords: Mapping[str, Any], split: Split, cutoff: Cutoff) -> Fitted:
        """Fit on a split, with no callbacks and no messages. The final fit gives any warning again."""
        with no_messages():
            keywords = {**keywords, **self.given, **split.sampling, "callbacks": ()}
            return self.fit(keywords, split.holdout, cutoff, self.silence)

    def score(self, fitted: Fitted, split: Split, least_rounds: int = 1) -> Score:
        """Take the best round of a smoothed curve, because a jagged curve's own best is partly luck."""
        metrics = next(named for name, named in fitted.ensemble.history.items() if name != TRAIN)
        losses = [self.sign * score for score in next(iter(metrics.values()))[-fitted.rounds :]]
        loss, best = losses[-1], len(losses)
        if self.picks_rounds:
            candidates = range(min(least_rounds, best) - 1, best)
            windows = {n + 1: losses[n - n // _SMOOTHING : n + 1 + n // _SMOOTHING] for n in candidates}
            loss, best = min((math.fsum(window) / len(window), n) for n, window in windows.items())
        return Score(split, loss, best, fitted.rounds, fitted.seconds, fitted.ran_out_of_time)


@contextmanager
def no_messages() -> Iterator[None]:
    thread = threading.get_ident()

    def is_of_another_thread(record: logging.LogRecord) -> bool:
        return record.thread != thread

    logger.addFilter(is_of_another_thread)
    try:
        yield
    finally:
        logger.removeFilter(is_of_another_thread)
