"""One whole fit on prepared data."""

import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from dboost.errors import ParameterError
from dboost.kernels.jit import Array
from dboost.learning.classes import PositiveClass
from dboost.learning.metrics import make_metrics
from dboost.learning.quantisation import power_of_two_near
from dboost.model.encodings import Encoding
from dboost.model.ensemble import Ensemble, History
from dboost.model.joining import join
from dboost.model.origin import Origin
from dboost.params import MonitorParams, TreeParams
from dboost.training.cross_validation.latest_rows import hold_out_latest
from dboost.training.dataset.labels import LabelSummary
from dboost.training.dataset.schema import Roles, Schema
from dboost.training.dataset.summaries import Summary
from dboost.training.driver.checkpoints import Checkpoint, CheckpointStore, Saver
from dboost.training.driver.defaults import PENALTIES
from dboost.training.driver.identity import identify, plain_parameters
from dboost.training.driver.inheritance import check_constraints_hold, setup_of
from dboost.training.driver.loop import Record, State, describe, present_scores, run_rounds
from dboost.training.driver.objective import choose_objective, class_weights, with_flat_columns
from dboost.training.driver.penalties import SumClasses, measure_scale, needs_measuring
from dboost.training.driver.preparation import Preparation
from dboost.training.driver.training_copies import watched_first
from dboost.training.protocol.holdout import Holdout
from dboost.training.protocol.messages import FitSpec
from dboost.training.protocol.progress import Progress
from dboost.training.protocol.source import Source
from dboost.training.reducer.booster import FitPlan, Round, RoundMetrics
from dboost.training.reducer.reducer import Reducer

logger = logging.getLogger("dboost")

_SLOW_DISK = (
    "Training is waiting on its disk. With sampling='gradient', subsample=0.1 and resample_every=10 it reads "
    "about a seventh as much. More memory or more cache_dir disks also help."
)


@dataclass(frozen=True)
class Job:
    params: TreeParams
    monitor: MonitorParams
    initial: Ensemble | None
    validation: Mapping[str, Source]
    holdout: Holdout | None
    checkpoints: CheckpointStore | None
    checkpoint_every: int | None
    derived: tuple[str, ...]
    """The parameters that are left to a default that depends on the data or on other parameters."""

    def check(self, roles: Roles) -> None:
        """Refuse what can be refused before any row is read."""
        monitor = self.monitor
        if (monitor.early_stopping_rounds or monitor.eval_metric) and not (self.validation or self.holdout):
            needy = "early_stopping_rounds" if monitor.early_stopping_rounds else "eval_metric"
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
        self.objective, self.target = choose_objective(job.params, data, job.initial)
        self._positive = PositiveClass.of(self.target, job.params.positive_class)
        self._params = replace(with_flat_columns(job.params, data), positive_class=self._positive.label)
        if job.initial:
            check_constraints_hold(job.initial, self._params)
        self._class_weights = class_weights(job.params, self._positive)
        make_metrics(job.monitor.eval_metric, data.labels.setting(self.objective, self._positive))
        self._targets = {
            name: Schema(source).scored_target(self.target, self.objective.needs_queries)
            for name, source in job.validation.items()
        }
        self.latest: Callable[[], Ensemble | None] = lambda: None
        """Gives the model of the rounds so far, also after an interruption."""

    def write_pages(self) -> None:
        self._data.page_training_data(self.objective, self.target, self._progress)

    def holdout(self, saved: Checkpoint | None) -> Holdout | None:
        """The rows for the job's `valid` share: the latest if rows have a time, and else a random draw."""
        drawn = self._job.holdout
        if drawn is None or drawn.share is None or self._data.columns.time is None:
            return drawn
        if saved and saved.identity.get("valid") == drawn.description:
            return (
                drawn  # The first release drew them in spite of the time, and its trees have seen the others.
            )
        self.write_pages()
        return hold_out_latest(self._data, drawn.name, drawn.share, self.objective.needs_queries)

    def run(
        self,
        holdout: Holdout | None,
        checkpoints: CheckpointStore | None,
        saved: Checkpoint | None,
        title: str = "Training",
    ) -> Ensemble:
        """`saved` is what `checkpoints` holds."""
        data, job = self._data, self._job
        data.drop_validation()  # Left by a fit that failed.
        surveyed = self._survey_validation(checks_features=checkpoints is not None)
        scored = {holdout.name: data.labels} if holdout else {}
        spec = self._specify(holdout, scored | {name: summary.labels for name, summary in surveyed.items()})
        self._check_positive_class(spec)
        spec = self._with_scaled_penalties(spec, saved)
        saver, ensemble = None, saved.ensemble if saved else None
        start_competes = (
            saved.start_competes if saved else bool(job.initial and job.monitor.early_stopping_rounds)
        )
        if checkpoints:
            identity = identify(data, spec, job.monitor, job.initial, surveyed)
            saver = Saver(checkpoints, identity, job.checkpoint_every, start_competes)
        record = Record(spec, job.monitor, None)
        if saver and saved:
            saver.check(saved)
            start = _scores_at(saved.ensemble, self._done - 1) if start_competes else None
            rounds = [
                Round((), _scores_at(saved.ensemble, x))
                for x in range(self._done, len(saved.ensemble.rounds))
            ]
            record = Record(spec, job.monitor, start, rounds)
            logger.info("Resuming after round %d.", len(record.rounds))
        if ensemble is None or not record.is_complete:
            ensemble = self._train(spec, record, ensemble, saver, title)
        data.drop_validation()
        if job.monitor.early_stopping_rounds:
            logger.info("The best round is %d of %d.", record.best, len(record.rounds))
        return ensemble

    @property
    def _done(self) -> int:
        return self._job.initial.best_iteration if self._job.initial else 0

    def _survey_validation(self, checks_features: bool) -> dict[str, Summary]:
        """Early stopping watches the first set of the result."""
        data, job = self._data, self._job
        checked = list(data.roles.inputs) if checks_features else []
        surveyed = {
            name: data.survey_validation(name, source, self._targets[name], self.objective, checked)
            for name, source in job.validation.items()
        }
        is_watched = surveyed and job.monitor.early_stopping_rounds
        return watched_first(data, surveyed, self._targets) if is_watched else surveyed

    def _check_positive_class(self, spec: FitSpec) -> None:
        if spec.params.scale_pos_weight != 1 and self._positive.goes_by_spelling:
            self.write_pages()
            totals = self._data.runner.ask(SumClasses(replace(spec, holdout=None)))
            self._positive.check_default(float(totals[0]), float(totals[1]), "scale_pos_weight")

    def _with_scaled_penalties(self, spec: FitSpec, saved: Checkpoint | None) -> FitSpec:
        """Penalties that the user gave stay as they are, and so do those of a checkpoint."""
        names, scale = [name for name in PENALTIES if name in self._job.derived], 1.0
        if saved:
            scale = saved.ensemble.setup.get("penalty_scale", scale)
        elif needs_measuring(spec) and (names or self._data.cardinalities):
            self.write_pages()
            scale = measure_scale(self._data.runner, spec)
        penalties = {
            name: saved.ensemble.parameters[name] if saved else getattr(spec.params, name) * scale
            for name in names
        }
        return replace(spec, params=replace(spec.params, **penalties), penalty_scale=scale)

    def _train(
        self, spec: FitSpec, record: Record, resumed: Ensemble | None, saver: Saver | None, title: str
    ) -> Ensemble:
        data, job, runner, total = self._data, self._job, self._data.runner, spec.params.n_estimators
        self.write_pages()
        for name, source in job.validation.items():
            data.page_validation(name, source, self.objective, self._targets[name], self._progress)

        def assemble() -> Ensemble:
            # An interruption can leave `record` half updated, but never its list of rounds.
            return self._assemble(
                spec, *begun, Record(spec, job.monitor, record.start, record.rounds), resumed
            )

        def note(state: State) -> None:
            report(state.round, describe(state.metrics))
            if record.rounds[-1].waited_for_disk and not any(
                made.waited_for_disk for made in record.rounds[:-1]
            ):
                logger.warning(_SLOW_DISK)
            if saver:
                saver.save_if_due(state.round, assemble)

        with self._progress.rounds(title, total) as report:
            plan = FitPlan(spec, data.sketch, data.category_columns(self._tested_set(spec)))
            begun = runner.run(Reducer.begin, plan, job.initial, resumed)
            if job.initial and job.monitor.early_stopping_rounds and not resumed:
                record.start = present_scores(runner, spec)
            self.latest = lambda: assemble() if record.rounds else None
            try:
                run_rounds(runner, record, total, [note, *job.monitor.callbacks])
            finally:
                if saver and record.rounds:
                    saver.save(assemble())
        return assemble()

    def _tested_set(self, spec: FitSpec) -> tuple[str, int] | None:
        """The name and rows of the validation set that the effects of categories must carry over to.

        That is the one that early stopping watches, or else the last, since the training data often comes first.
        """
        if not (names := [name for name in spec.metrics if name in self._job.validation]):
            return None
        name = names[0 if self._job.monitor.early_stopping_rounds else -1]
        return name, self._job.validation[name].rows

    def _specify(self, holdout: Holdout | None, scored: Mapping[str, LabelSummary]) -> FitSpec:
        labels, objective, wanted = self._data.labels, self.objective, self._job.monitor.eval_metric
        size = objective.gradient_size(labels.labels.lowest, labels.labels.highest) if labels.labels else 1.0
        return FitSpec(
            params=self._params,
            objective=objective,
            layout=self._data.layout,
            rows=labels.rows,
            group=self.target.group,
            gradient_unit=power_of_two_near(size),
            weight_scale=labels.weight_scale,
            weighted=self.target.weight is not None,
            weight_spread=labels.weights.spread,
            holdout=holdout,
            metrics={
                name: make_metrics(wanted, found.setting(objective, self._positive))
                for name, found in scored.items()
            },
            class_weights=self._class_weights,
        )

    def _assemble(
        self,
        spec: FitSpec,
        base_score: Array,
        encodings: tuple[Encoding, ...],
        record: Record,
        resumed: Ensemble | None,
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
        inputs = {**initial.inputs, **inputs} if initial else inputs
        setup = setup_of(self._data.roles, self._data.columns, inputs)
        return Ensemble(
            inputs=inputs,
            encodings=encodings,
            target=self.target,
            link=self.objective.link,
            base_score=base_score,
            rounds=rounds,
            best_iteration=done + record.best,
            history=_join_histories(initial.history if initial else {}, done, record),
            parameters=plain_parameters(spec.params, self.objective)
            | {"max_bins": self._data.columns.max_bins},
            origin=Origin.of(self._data.labels.rows, self._data.checksums),
            setup=setup | {"derived": list(self._job.derived), "penalty_scale": spec.penalty_scale},
            input_types={**((initial and initial.input_types) or {}), **self._data.roles.input_types},
        )


def _scores_at(ensemble: Ensemble, index: int) -> RoundMetrics:
    return {
        dataset: {name: scores[index] for name, scores in metrics.items()}
        for dataset, metrics in ensemble.history.items()
    }


def _join_histories(earlier: History, rounds: int, record: Record) -> History:
    """Scores that the first model did not keep are NaN. If this fit has scored it, its last round has those."""
    joined = {
        dataset: {
            name: [*earlier.get(dataset, {}).get(name, []), *[math.nan] * rounds][:rounds] + scores
            for name, scores in metrics.items()
        }
        for dataset, metrics in record.history.items()
    }
    for dataset, scores in (record.start or {}).items():
        for name, score in scores.items():
            joined[dataset][name][rounds - 1] = score
    return joined
