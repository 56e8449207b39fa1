"""The round loop, which stays in the caller's process with its callbacks."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from dboost.errors import DataError
from dboost.model.ensemble import History
from dboost.params import MonitorParams
from dboost.training.protocol.messages import FitSpec
from dboost.training.protocol.requests import Request, not_replayed
from dboost.training.protocol.runner import Runner
from dboost.training.reducer.booster import Round, RoundMetrics
from dboost.training.reducer.reducer import Reducer
from dboost.training.worker.shard import Shard


@dataclass(frozen=True)
class State:
    """What a callback is given after each round."""

    round: int
    """Counted from 1."""
    metrics: RoundMetrics
    """The latest scores, such as ``metrics["valid"]["auc"]``."""
    history: History


class Record:
    """A fit's rounds so far, and the best of them. Those from a checkpoint have scores but no trees.

    `start` has the scores of the model that the fit continues. It is then round 0, and may stay the best.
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
        improved = self._patience is None or self._improves(finished.scores)
        self.rounds.append(finished)
        self.best = len(self.rounds) if improved else self.best
        for dataset, scores in finished.scores.items():
            for name, score in scores.items():
                self.history.setdefault(dataset, {}).setdefault(name, []).append(score)

    def _improves(self, scores: RoundMetrics) -> bool:
        dataset, (metric, *_) = next(iter(self._spec.metrics.items()))
        if math.isnan(latest := scores[dataset][metric.name]):
            raise DataError(
                f"Early stopping cannot work: {metric.name} is undefined on {dataset!r}. Are its labels all alike?"
            )
        if (rival := self.rounds[self.best - 1].scores if self.best else self.start) is None:
            return True
        best = rival[dataset][metric.name]
        return latest > best if metric.higher_is_better else latest < best


@dataclass(frozen=True)
class Measure(Request[dict[str, tuple[Any, ...]]], replay=not_replayed):
    """Replies with each metric's partial result at the present scores, by validation set."""

    def answer(self, shard: Shard) -> dict[str, tuple[Any, ...]] | None:
        return shard.fit.measure()


def present_scores(runner: Runner, spec: FitSpec) -> RoundMetrics:
    totals = runner.ask(Measure())
    return {
        dataset: {x.name: float(x.finish(total)) for x, total in zip(metrics, totals[dataset], strict=True)}
        for dataset, metrics in spec.metrics.items()
    }


def run_rounds(
    runner: Runner, record: Record, total: int, callbacks: Sequence[Callable[[State], object]]
) -> None:
    while not record.is_complete:
        record.add(finished := runner.run(Reducer.boost, len(record.rounds) + 1 == total))
        state = State(len(record.rounds), finished.scores, record.history)
        if any([_means_stop(callback(state)) for callback in callbacks]):  # noqa: C419  # Each one is called.
            return


def _means_stop(answer: object) -> bool:
    """Only a boolean does, so that a callback can end in a call that returns something else."""
    return answer is True or (getattr(answer, "dtype", None) == bool and bool(answer))  # noqa: E721


def describe(scores: RoundMetrics) -> str:
    return ", ".join(
        f"{dataset} {name} {x:.6g}" for dataset, named in scores.items() for name, x in named.items()
    )
