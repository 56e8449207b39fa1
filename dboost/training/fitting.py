"""One whole fit on prepared data."""

import json
import logging
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, fields

from dboost.errors import ClusterError, ParameterError
from dboost.kernels.jit import Array
from dboost.learning.metrics import make_metrics
from dboost.learning.objectives.base import Objective
from dboost.learning.scaling import power_of_two_near
from dboost.model.encodings import Encoding
from dboost.model.ensemble import Ensemble, History
from dboost.model.joining import join
from dboost.params import Learning, Watching
from dboost.training.booster import Plan
from dboost.training.folds import Holdout
from dboost.training.labels import LabelSummary
from dboost.training.loop import Record, run_rounds
from dboost.training.messages import Forget
from dboost.training.preparation import Preparation, survey_labels
from dboost.training.progress import Progress
from dboost.training.reducer import Reducer
from dboost.training.roles import Roles, Schema
from dboost.training.source import Source
from dboost.training.specs import FitSpec
from dboost.training.tasks import choose_objective, class_weights, with_flat_constraints

logger = logging.getLogger("dboost")


@dataclass(frozen=True)
class Job:
    learning: Learning
    watching: Watching
    initial: Ensemble | None
    validation: Mapping[str, Source]
    holdout: Holdout | None

    def check(self, roles: Roles) -> None:
        """Refuse what can be refused before any row is read."""
        watching = self.watching
        if (watching.early_stopping_rounds or watching.eval_metric) and not (self.validation or self.holdout):
            needy = "early_stopping_rounds" if watching.early_stopping_rounds else "eval_metric"
            raise ParameterError(f"{needy} needs validation data. Add valid=0.1 or --valid 0.1, or a table.")
        for schema in map(Schema, self.validation.values()):
            schema.scored_target(roles.target, needs_queries=False)
            schema.require({**roles.inputs, **(self.initial.inputs if self.initial else {})})


class Fit:
    """Settles the objective and bins the training data for it."""

    def __init__(self, data: Preparation, job: Job, progress: Progress) -> None:
        self._data, self._job, self._progress = data, job, progress
        self.objective, self.target = choose_objective(job.learning, data, job.initial)
        self._learning = with_flat_constraints(job.learning, data)
        self._class_weights = class_weights(job.learning, self.target)
        make_metrics(job.watching.eval_metric, data.labels.setting(self.objective))
        data.page_training_data(self.objective, self.target, progress)

    def run(self, holdout: Holdout | None, title: str = "Training") -> Ensemble:
        data, job, runner = self._data, self._job, self._data.runner
        try:
            scored = {holdout.name: data.labels} if holdout else {}
            scored |= {name: self._page_validation(name, source) for name, source in job.validation.items()}
            spec = self._specify(holdout, scored)
            with self._progress.rounds(title, job.learning.n_estimators) as report:
                base_score, encodings = runner.run(
                    Reducer.begin, Plan(spec, data.sketch, data.cardinalities), job.initial
                )
                record = run_rounds(runner, spec, job.watching, report)
        finally:
            with suppress(ClusterError):
                for name in job.validation:
                    runner.run(Reducer.ask, Forget(name))
        if job.watching.early_stopping_rounds:
            logger.info("The best round is %d of %d.", record.best, len(record.rounds))
        return self._assemble(base_score, encodings, record)

    def _page_validation(self, name: str, source: Source) -> LabelSummary:
        target = Schema(source).scored_target(self.target, self.objective.needs_queries)
        labels = survey_labels(self._data.runner, name, source, target, self.objective)
        self._data.page(name, source, self.objective, target, self._progress)
        return labels

    def _specify(self, holdout: Holdout | None, scored: Mapping[str, LabelSummary]) -> FitSpec:
        labels, objective, wanted = self._data.labels, self.objective, self._job.watching.eval_metric
        size = objective.gradient_size(labels.labels.lowest, labels.labels.highest) if labels.labels else 1.0
        return FitSpec(
            learning=self._learning,
            objective=objective,
            layout=self._data.layout,
            rows=labels.rows,
            group=self.target.group,
            gradient_unit=power_of_two_near(size),
            weight_scale=labels.weight_scale,
            weight_spread=labels.weights.spread,
            holdout=holdout,
            metrics={name: make_metrics(wanted, found.setting(objective)) for name, found in scored.items()},
            class_weights=self._class_weights,
        )

    def _assemble(self, base_score: Array, encodings: tuple[Encoding, ...], record: Record) -> Ensemble:
        initial, inputs = self._job.initial, self._data.roles.inputs
        done = initial.best_iteration if initial else 0
        earlier = [(initial.encodings, initial.rounds[:done])] if initial else []
        encodings, rounds = join(*earlier, (encodings, tuple(record.rounds)))
        return Ensemble(
            inputs={**initial.inputs, **inputs} if initial else inputs,
            encodings=encodings,
            target=self.target,
            link=self.objective.link,
            base_score=base_score,
            rounds=rounds,
            best_iteration=done + record.best,
            history=_join_histories(initial.history if initial else {}, done, record.history),
            parameters=plain_parameters(self._learning, self.objective)
            | {"max_bins": self._data.columns.max_bins},
        )


def plain_parameters(learning: Learning, objective: Objective) -> dict[str, object]:
    """As a model file gives them back."""
    values = {spec.name: getattr(learning, spec.name) for spec in fields(learning)} | {
        "objective": objective.name
    }
    plain: dict[str, object] = json.loads(json.dumps(values))
    return plain


def _join_histories(earlier: History, rounds: int, later: History) -> History:
    """Scores that the first model did not keep are NaN."""
    return {
        dataset: {
            name: [*earlier.get(dataset, {}).get(name, []), *[math.nan] * rounds][:rounds] + scores
            for name, scores in metrics.items()
        }
        for dataset, metrics in later.items()
    }
