"""One whole fit on prepared data."""

import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from dboost.errors import ParameterError
from dboost.kernels.jit import Array
from dboost.learning.metrics import make_metrics
from dboost.learning.scaling import power_of_two_near
from dboost.model.encodings import Encoding
from dboost.model.ensemble import Ensemble, History
from dboost.model.joining import join
from dboost.model.origin import Origin
from dboost.params import Learning, Watching
from dboost.training.booster import Plan, Round
from dboost.training.checkpoints import CheckpointStore, Saver
from dboost.training.folds import Holdout
from dboost.training.identity import identify, plain_parameters
from dboost.training.labels import LabelSummary
from dboost.training.loop import Record, State, describe, run_rounds
from dboost.training.preparation import Preparation
from dboost.training.progress import Progress
from dboost.training.reducer import Reducer
from dboost.training.roles import Roles, Schema
from dboost.training.source import Source
from dboost.training.specs import FitSpec
from dboost.training.tasks import choose_objective, class_weights, with_flat_constraints

logger = logging.getLogger("dboost")

_SLOW_DISK = (
    "Training is waiting on its disk. With sampling='gradient', subsample=0.1 and resample_every=10 it reads "
    "about a seventh as much. More memory or more cache_dir disks also help."
)


@dataclass(frozen=True)
class Job:
    learning: Learning
    watching: Watching
    initial: Ensemble | None
    validation: Mapping[str, Source]
    holdout: Holdout | None
    checkpoints: CheckpointStore | None
    checkpoint_every: int | None

    def check(self, roles: Roles) -> None:
        """Refuse what can be refused before any row is read."""
        watching = self.watching
        if (watching.early_stopping_rounds or watching.eval_metric) and not (self.validation or self.holdout):
            needy = "early_stopping_rounds" if watching.early_stopping_rounds else "eval_metric"
            raise ParameterError(f"{needy} needs validation data. Add valid=0.1 or --valid 0.1, or a table.")
        for schema in map(Schema, self.validation.values()):
            schema.scored_target(roles.target, needs_queries=False)
            schema.require({**roles.inputs, **(self.initial.inputs if self.initial else {})})
            schema.require_zones(roles.input_types)
            schema.require_zones(self.initial.input_types if self.initial else None)


class Fit:
    """Settles the objective, and checks the job against the data."""

    def __init__(self, data: Preparation, job: Job, progress: Progress) -> None:
        self._data, self._job, self._progress = data, job, progress
        self.objective, self.target = choose_objective(job.learning, data, job.initial)
        self._learning = with_flat_constraints(job.learning, data)
        self._class_weights = class_weights(job.learning, self.target)
        make_metrics(job.watching.eval_metric, data.labels.setting(self.objective))
        self._targets = {
            name: Schema(source).scored_target(self.target, self.objective.needs_queries)
            for name, source in job.validation.items()
        }
        self.latest: Callable[[], Ensemble | None] = lambda: None
        """Gives the model of the rounds so far, also after an interruption."""

    def write_pages(self) -> None:
        self._data.page_training_data(self.objective, self.target, self._progress)

    def run(
        self, holdout: Holdout | None, checkpoints: CheckpointStore | None, title: str = "Training"
    ) -> Ensemble:
        data, job = self._data, self._job
        data.drop_validation()  # Left by a fit that failed.
        checked = list(data.roles.inputs) if checkpoints else []
        surveyed = {
            name: data.survey_validation(name, source, self._targets[name], self.objective, checked)
            for name, source in job.validation.items()
        }
        scored = {holdout.name: data.labels} if holdout else {}
        spec = self._specify(holdout, scored | {name: summary.labels for name, summary in surveyed.items()})
        saver = None
        if checkpoints:
            saver = Saver(
                checkpoints, identify(data, spec, job.watching, job.initial, surveyed), job.checkpoint_every
            )
        ensemble = saver.resume() if saver else None
        record = Record(spec, job.watching, _scored_rounds(ensemble, self._done) if ensemble else ())
        if ensemble is not None:
            logger.info("Resuming after round %d.", len(record.rounds))
        if ensemble is None or not record.is_complete:
            ensemble = self._train(spec, record, ensemble, saver, title)
        data.drop_validation()
        if job.watching.early_stopping_rounds:
            logger.info("The best round is %d of %d.", record.best, len(record.rounds))
        return ensemble

    @property
    def _done(self) -> int:
        return self._job.initial.best_iteration if self._job.initial else 0

    def _train(
        self, spec: FitSpec, record: Record, resumed: Ensemble | None, saver: Saver | None, title: str
    ) -> Ensemble:
        data, job, runner, total = self._data, self._job, self._data.runner, spec.learning.n_estimators
        self.write_pages()
        for name, source in job.validation.items():
            data.page_validation(name, source, self.objective, self._targets[name], self._progress)

        def assemble() -> Ensemble:
            # An interruption can leave `record` half updated, but never its list of rounds.
            return self._assemble(*begun, Record(spec, job.watching, record.rounds), resumed)

        def note(state: State) -> None:
            report(state.round, describe(state.metrics))
            if record.rounds[-1].waited_for_disk and not any(
                made.waited_for_disk for made in record.rounds[:-1]
            ):
                logger.warning(_SLOW_DISK)
            if saver:
                saver.save_if_due(state.round, assemble)

        with self._progress.rounds(title, total) as report:
            begun = runner.run(Reducer.begin, Plan(spec, data.sketch, data.cardinalities), job.initial)
            if resumed:
                runner.run(Reducer.replay, resumed)
            self.latest = lambda: assemble() if record.rounds else None
            try:
                run_rounds(runner, record, total, [note, *job.watching.callbacks])
            finally:
                if saver and record.rounds:
                    saver.save(assemble())
        return assemble()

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
            weighted=self.target.weight is not None,
            weight_spread=labels.weights.spread,
            holdout=holdout,
            metrics={name: make_metrics(wanted, found.setting(objective)) for name, found in scored.items()},
            class_weights=self._class_weights,
        )

    def _assemble(
        self, base_score: Array, encodings: tuple[Encoding, ...], record: Record, resumed: Ensemble | None
    ) -> Ensemble:
        initial, inputs, done = self._job.initial, self._data.roles.inputs, self._done
        earlier = (
            [(resumed.encodings, resumed.rounds)]
            if resumed
            else [(initial.encodings, initial.rounds[:done])]
            if initial
            else []
        )
        encodings, rounds = join(
            *earlier, (encodings, tuple(made.trees for made in record.rounds if made.trees))
        )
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
            origin=Origin.of(self._data.labels.rows, self._data.checksums),
            input_types={**((initial and initial.input_types) or {}), **self._data.roles.input_types},
        )


def _scored_rounds(ensemble: Ensemble, first: int) -> list[Round]:
    history = ensemble.history.items()
    return [
        Round(
            (),
            {
                dataset: {name: scores[index] for name, scores in metrics.items()}
                for dataset, metrics in history
            },
        )
        for index in range(first, len(ensemble.rounds))
    ]


def _join_histories(earlier: History, rounds: int, later: History) -> History:
    """Scores that the first model did not keep are NaN."""
    return {
        dataset: {
            name: [*earlier.get(dataset, {}).get(name, []), *[math.nan] * rounds][:rounds] + scores
            for name, scores in metrics.items()
        }
        for dataset, metrics in later.items()
    }
