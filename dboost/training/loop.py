"""The round loop, which stays in the caller's process with its callbacks."""

import logging
import math
from dataclasses import dataclass, field

from dboost.errors import DataError
from dboost.model.ensemble import History
from dboost.model.tree import Tree
from dboost.params import Watching
from dboost.training.booster import Round, Scores
from dboost.training.progress import Report
from dboost.training.reducer import Reducer, Runner
from dboost.training.specs import FitSpec

logger = logging.getLogger("dboost")


@dataclass(frozen=True)
class State:
    """What a callback is given after each round."""

    round: int
    """Counted from 1."""
    metrics: Scores
    """The latest scores, such as ``metrics["valid"]["auc"]``."""
    history: History


@dataclass
class Record:
    """The rounds that one fit has made so far."""

    rounds: list[tuple[Tree, ...]] = field(default_factory=list)
    history: History = field(default_factory=dict)
    best: int = 0

    def add(self, finished: Round) -> None:
        self.rounds.append(finished.trees)
        for dataset, scores in finished.scores.items():
            for name, score in scores.items():
                self.history.setdefault(dataset, {}).setdefault(name, []).append(score)


def run_rounds(runner: Runner, spec: FitSpec, watching: Watching, report: Report) -> Record:
    patience, total, record = watching.early_stopping_rounds, spec.learning.n_estimators, Record()
    for number in range(1, total + 1):
        finished = runner.run(Reducer.boost, number == total)
        record.add(finished)
        if patience is None or _has_improved(record, spec):
            record.best = number
        report(number, describe(finished.scores))
        answers = [
            callback(State(number, finished.scores, record.history)) for callback in watching.callbacks
        ]
        if any(map(_means_stop, answers)) or (patience and number - record.best >= patience):
            break
    return record


def _means_stop(answer: object) -> bool:
    """Only a boolean does, so that a callback can end in a call that returns something else."""
    return answer is True or (getattr(answer, "dtype", None) == bool and bool(answer))  # noqa: E721


def _has_improved(record: Record, spec: FitSpec) -> bool:
    dataset, (metric, *_) = next(iter(spec.metrics.items()))
    scores = record.history[dataset][metric.name]
    latest, best = scores[-1], scores[record.best - 1]
    if math.isnan(latest):
        raise DataError(
            f"Early stopping cannot work: {metric.name} is undefined on {dataset!r}. Are its labels all alike?"
        )
    return record.best == 0 or (latest > best if metric.higher_is_better else latest < best)


def describe(scores: Scores) -> str:
    return ", ".join(
        f"{dataset} {name} {x:.6g}" for dataset, named in scores.items() for name, x in named.items()
    )
