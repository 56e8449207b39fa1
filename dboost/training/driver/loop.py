"""The round loop. The caller logs each round and runs the callbacks, and the reducer may be rounds ahead."""

import copy
import math
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from dboost.errors import DataError
from dboost.model.ensemble import History
from dboost.params import MonitorParams
from dboost.training.protocol.fit_spec import FitSpec
from dboost.training.protocol.runner import Runner
from dboost.training.reducer.booster import Round, RoundMetrics
from dboost.training.reducer.reducer import Reducer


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
        return latest > best if metric.higher_is_better else latest < best


def run_rounds(
    runner: Runner,
    log: RoundLog,
    total: int,
    note: Callable[[State], None],
    callbacks: Sequence[Callable[[State], object]],
) -> None:
    """Grow the remaining rounds. Each is shown to `note`, which only watches, and then to the user's callbacks."""
    # A callback may stop the fit or act on the cluster, so then each round waits for it.
    rounds = _in_step(runner, log, total) if callbacks else runner.stream(_ahead, log.copy(), total)
    with closing(rounds):
        for finished in rounds:
            log.add(finished)
            note(state := State(len(log.rounds), finished.metrics, log.history))
            if any([_means_stop(callback(state)) for callback in callbacks]):  # noqa: C419  # Each one is called.
                return


def _in_step(runner: Runner, log: RoundLog, total: int) -> Generator[Round, None, None]:
    while not log.is_complete:
        yield runner.run(Reducer.boost, len(log.rounds) + 1 == total)


def _ahead(reducer: Reducer, log: RoundLog, total: int) -> Generator[Round, None, None]:
    """Run beside the reducer, with a log of its own, so that no round is grown past an early stop."""
    while not log.is_complete:
        yield (finished := reducer.boost(len(log.rounds) + 1 == total))
        log.add(replace(finished, trees=()))


def _means_stop(answer: object) -> bool:
    """Whether a callback asked to stop. Only True does, so a callback may safely return any other value."""
    return answer is True or (getattr(answer, "dtype", None) == bool and bool(answer))  # noqa: E721


def describe(scores: RoundMetrics) -> str:
    return ", ".join(
        f"{dataset} {name} {x:.6g}" for dataset, named in scores.items() for name, x in named.items()
    )
