"""The round loop. The caller logs each round and runs the callbacks, and the reducer may be rounds ahead."""

import copy
import logging
import math
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

from dboost.errors import DataError
from dboost.model.ensemble import History
from dboost.params import MonitorParams
from dboost.training.protocol.fit_spec import FitSpec
from dboost.training.protocol.runner import Runner
from dboost.training.reducer.booster import Round, RoundMetrics
from dboost.training.reducer.reducer import Reducer

logger = logging.getLogger("dboost")

_ROUNDS_BEFORE_GIVING_UP = 40


@dataclass(frozen=True)
class Cutoff:
    """What ends a fit before it is complete. It changes no tree, so a checkpoint goes on without it."""

    deadline: float = math.inf
    """The caller's `time.monotonic` by which the last round is to end."""
    goal: float | None = None
    """The fit gives up once this score of the watched metric is out of its reach."""

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def first_of(self, fits: int) -> "Cutoff":
        """Return the cutoff of the next of this many fits, which share the time that is left."""
        return replace(self, deadline=time.monotonic() + self.seconds_left / fits)


@dataclass(frozen=True)
class State:
    """What a callback is given after each round."""

    round: int
    """The number of the round, counted from 1."""
    metrics: RoundMetrics
    """The latest scores, such as ``metrics["valid"]["auc"]``."""
    history: History


class RoundLog:
    """A fit's rounds so far, and the best of them. Those from a checkpoint have metrics but no trees.

    `start` has the metrics of the model that the fit continues. It is then round 0, and may stay the best.
    """

    def __init__(
        self, spec: FitSpec, monitor: MonitorParams, start: RoundMetrics | None, rounds: Iterable[Round] = ()
    ) -> None:
        self._spec, self._patience, self.start = spec, monitor.early_stopping_rounds, start
        self._min_delta = monitor.min_delta
        self.rounds: list[Round] = []
        self.history: History = {}
        self.best = 0
        for finished in rounds:
            self.add(finished)

    @property
    def is_complete(self) -> bool:
        out_of_patience = self._patience is not None and len(self.rounds) - self.best >= self._patience
        return out_of_patience or len(self.rounds) >= self._spec.params.n_estimators

    def add(self, finished: Round) -> None:
        improved = self._patience is None or self._improves(finished.metrics)
        self.rounds.append(finished)
        self.best = len(self.rounds) if improved else self.best
        for dataset, scores in finished.metrics.items():
            for name, score in scores.items():
                self.history.setdefault(dataset, {}).setdefault(name, []).append(score)

    def cannot_reach(self, goal: float | None) -> bool:
        """Whether the watched score levels off short of the goal.

        If each doubling of the rounds gains at most 2/3 of the one before, all later ones gain twice the last.
        """
        if goal is None or len(self.rounds) < _ROUNDS_BEFORE_GIVING_UP or self.best == 0:
            return False
        dataset, (metric, *_) = next(iter(self._spec.metrics.items()))
        scores, sign = self.history[dataset][metric.name], -1 if metric.higher_is_better else 1
        early, halfway, best = (sign * scores[min(self.best, len(scores) // n) - 1] for n in (4, 2, 1))
        return 3 * (halfway - best) < 2 * (early - halfway) and best - 2 * (halfway - best) > sign * goal

    def copy(self) -> "RoundLog":
        other = copy.copy(self)
        other.rounds, other.history = list(self.rounds), copy.deepcopy(self.history)
        return other

    def _improves(self, scores: RoundMetrics) -> bool:
        dataset, (metric, *_) = next(iter(self._spec.metrics.items()))
        if math.isnan(latest := scores[dataset][metric.name]):
            raise DataError(
                f"Early stopping cannot work: {metric.name} is undefined on {dataset!r}. Are its labels all alike?"
            )
        if (rival := self.rounds[self.best - 1].metrics if self.best else self.start) is None:
            return True
        best = rival[dataset][metric.name]
        return latest > best + self._min_delta if metric.higher_is_better else latest < best - self._min_delta


def run_rounds(
    runner: Runner,
    log: RoundLog,
    total: int,
    note: Callable[[State], None],
    callbacks: Sequence[Callable[[State], object]],
    cutoff: Cutoff,
) -> bool:
    """Grow the remaining rounds, and return whether the time ran out first.

    Each round is shown to `note`, which only watches, and then to the user's callbacks.
    """
    limits = total, cutoff.seconds_left, cutoff.goal  # The reducer's machine has another clock.
    if callbacks:  # A callback may stop the fit or act on the cluster, so each round waits for it.
        rounds = _grow(partial(runner.run, Reducer.boost), log, *limits)
    else:
        rounds = runner.stream(_ahead, log.copy(), *limits)
    with closing(rounds):
        for finished in rounds:
            log.add(finished)
            note(state := State(len(log.rounds), finished.metrics, log.history))
            if any([_means_stop(callback(state)) for callback in callbacks]):  # noqa: C419  # Each one is called.
                return False
    if is_out_of_time := not (log.is_complete or log.cannot_reach(cutoff.goal)):
        logger.info("The time limit ends the fit after round %d.", len(log.rounds))
    return is_out_of_time


def _grow(
    boost: Callable[[bool], Round], log: RoundLog, total: int, seconds: float, goal: float | None
) -> Generator[Round, None, None]:
    """Yield rounds, which the consumer adds to `log`. The first is grown even if no time is left."""
    deadline = (began := time.monotonic()) + seconds
    while not (log.is_complete or log.cannot_reach(goal)):
        yield boost(len(log.rounds) + 1 == total)
        took = (now := time.monotonic()) - began
        if (began := now) + took > deadline:  # Another round like this one would end too late.
            return


def _ahead(
    reducer: Reducer, log: RoundLog, total: int, seconds: float, goal: float | None
) -> Generator[Round, None, None]:
    """Run beside the reducer, with a log of its own, so that no round is grown past a stop."""
    for finished in _grow(reducer.boost, log, total, seconds, goal):
        yield finished
        log.add(replace(finished, trees=()))


def _means_stop(answer: object) -> bool:
    """Whether a callback asked to stop. Only True does, so a callback may safely return any other value."""
    return answer is True or (getattr(answer, "dtype", None) == bool and bool(answer))  # noqa: E721


def describe(scores: RoundMetrics) -> str:
    return ", ".join(
        f"{dataset} {name} {x:.6g}" for dataset, named in scores.items() for name, x in named.items()
    )
