"""One whole fit on prepared data."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from dboost.errors import ParameterError
from dboost.learning.classes import PositiveClass, accepting_chances
from dboost.learning.metrics import make_metrics
from dboost.learning.quantisation import power_of_two_near
from dboost.learning.sampling import plan_sample
from dboost.learning.vector_leaves import settle_vector_leaves
from dboost.model.ensemble import Ensemble
from dboost.params import MonitorParams, TreeParams
from dboost.training.cross_validation.latest_rows import hold_out_latest
from dboost.training.dataset.labels import LabelSummary
from dboost.training.dataset.schema import Roles, Schema
from dboost.training.dataset.summaries import Summary
from dboost.training.driver.assembly import ModelAssembler
from dboost.training.driver.checkpoints import Checkpoint, CheckpointStore, Saver
from dboost.training.driver.dates import calendar_zones
from dboost.training.driver.defaults import PENALTIES, favours_randomness, settle_tolerance
from dboost.training.driver.identity import identify
from dboost.training.driver.inheritance import check_constraints_hold
from dboost.training.driver.label_kinds import check_several_targets
from dboost.training.driver.loop import Cutoff, RoundLog, State, describe, run_rounds
from dboost.training.driver.objective import choose_objective, class_weights, with_flat_columns
from dboost.training.driver.preparation import PageForm, Preparation
from dboost.training.driver.survival import with_estimates
from dboost.training.driver.training_copies import watched_first
from dboost.training.penalties import SumClasses, measure_scale, needs_measuring
from dboost.training.protocol.fit_spec import FitSpec
from dboost.training.protocol.holdout import Holdout
from dboost.training.protocol.runner import Progress
from dboost.training.protocol.source import Source
from dboost.training.reducer.booster import FitPlan, Round, RoundMetrics
from dboost.training.reducer.reducer import Reducer

logger = logging.getLogger("dboost")

_SLOW_DISK = "Training is waiting on its disk. More memory or more cache_dir disks would help."
_SAMPLING_HELPS = (
    " With sampling='gradient', subsample=0.1 and resample_every=10 it reads about a seventh as much."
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
    cutoff: Cutoff

    def check(self, roles: Roles) -> None:
        """Refuse what can be refused before any row is read."""
        monitor = self.monitor
        if (monitor.early_stopping_rounds or monitor.eval_metric) and not (self.validation or self.holdout):
            needy = "early_stopping_rounds" if monitor.early_stopping_rounds else "eval_metric"
            raise ParameterError(f"{needy} needs validation data. Add valid=0.1 or --valid 0.1, or a table.")
        if monitor.min_delta and not monitor.early_stopping_rounds:
            raise ParameterError("min_delta says what counts for early stopping. Add early_stopping_rounds.")
        check_several_targets(self.params, roles.target, self.initial)
        for schema in map(Schema, self.validation.values()):
            schema.scored_target(roles.target, needs_queries=False)
            schema.require_features(roles)
            if self.initial:
                schema.require_features(self.initial)


class Fit:
    """A job on prepared data. Making one settles the objective, and checks the job against the data."""

    def __init__(self, data: Preparation, job: Job, progress: Progress) -> None:
        self._data, self._job, self._progress = data, job, progress
        self.objective, self.target = choose_objective(job.params, data, job.initial)
        self._positive = PositiveClass.of(self.target, job.params.positive_class)
        label_range = data.labels.labels
        size = self.objective.gradient_size(label_range.lowest, label_range.highest) if label_range else 1.0
        self._gradient_unit = power_of_two_near(size)
        is_random = favours_randomness(job.params, data.source.rows)
        self.params = replace(
            with_flat_columns(job.params, data),
            positive_class=self._positive.label,
            vector_leaves=settle_vector_leaves(job.params, self.objective, self._gradient_unit, is_random),
            threshold_tolerance=settle_tolerance(job.params, data.source.rows),
        )
        form = PageForm.of(self.objective, self.params)
        self._zones = calendar_zones(self.params, data.source, data.roles)
        self._form = data.with_clocks(form, self._zones)
        if job.initial:
            check_constraints_hold(job.initial, self.params)
        self._class_weights = class_weights(job.params, self._positive)
        self.metrics = make_metrics(
            job.monitor.eval_metric, data.labels.metric_context(self.objective, self._positive)
        )
        scored = accepting_chances(self.target, self.objective.name)
        self._targets = {
            name: Schema(source).scored_target(scored, self.objective.needs_queries)
            for name, source in job.validation.items()
        }
        self.latest: Callable[[], Ensemble | None] = lambda: None
        """Gives the model of the rounds so far, also after an interruption."""
        self.cutoff = job.cutoff
        """What may end the next run early."""
        self.ran_out_of_time = False

    def write_pages(self) -> None:
        self._data.page_training_data(self._form, self.target, self._progress)

    def holdout(self, saved: Checkpoint | None) -> Holdout | None:
        """The rows for the job's `valid` share: the latest if rows have a time, and else a random draw."""
        drawn, data = self._job.holdout, self._data
        if drawn is None or drawn.share is None or data.columns.time is None:
            return drawn
        if saved and saved.identity.get("valid") == drawn.description:
            # A checkpoint of the first release holds out random rows, and has learnt from the latest ones.
            return drawn
        self.write_pages()
        return hold_out_latest(
            data.runner, data.columns, data.source.rows, drawn.name, drawn.share, self.objective.needs_queries
        )

    def run(
        self,
        holdout: Holdout | None,
        checkpoints: CheckpointStore | None,
        saved: Checkpoint | None,
        title: str = "Training",
    ) -> Ensemble:
        """Train to the end, going on from `saved`, which is the checkpoint that `checkpoints` holds."""
        data, job = self._data, self._job
        summaries = self._summarise_validation(checks_features=checkpoints is not None)
        if summaries and job.monitor.early_stopping_rounds:
            summaries = watched_first(data, summaries, self._targets)
        scored = {holdout.name: data.labels} if holdout else {}
        spec = self._specify(holdout, scored | {name: summary.labels for name, summary in summaries.items()})
        self._check_positive_class(spec)
        spec = self._with_scaled_penalties(spec, saved)
        if spec.objective.name == "aft":
            self.write_pages()
            stops_early = bool(job.monitor.early_stopping_rounds)
            resumed = saved.ensemble if saved else None
            spec = with_estimates(data.runner, self._plan(spec, None), job.initial, resumed, stops_early)
        is_continued = bool(job.initial and job.monitor.early_stopping_rounds)
        start_competes = saved.start_competes if saved else is_continued
        saver, ensemble, log = None, saved.ensemble if saved else None, RoundLog(spec, job.monitor, None)
        if checkpoints:
            identity = identify(data, spec, job.monitor, job.initial, summaries)
            saver = Saver(checkpoints, identity, job.checkpoint_every, start_competes)
        if saver and saved:
            saver.check(saved)
            done = job.initial.best_iteration if job.initial else 0
            by_round = [_metrics_at(saved.ensemble, index) for index in range(len(saved.ensemble.rounds))]
            rounds = [Round((), metrics) for metrics in by_round[done:]]
            log = RoundLog(spec, job.monitor, by_round[done - 1] if start_competes else None, rounds)
            logger.info("Resuming after round %d.", len(log.rounds))
        if ensemble is None or not log.is_complete:
            ensemble = self._train(spec, log, ensemble, saver, title)
        if job.monitor.early_stopping_rounds:
            logger.info("The best round is %d of %d.", log.best, len(log.rounds))
        return ensemble

    def watched_set(self) -> str:
        """Name the validation set that early stopping would watch."""
        summaries = self._summarise_validation(checks_features=self._job.checkpoints is not None)
        return next(iter(watched_first(self._data, summaries, self._targets)))

    def _summarise_validation(self, checks_features: bool) -> dict[str, Summary]:
        checked = list(self._data.roles.inputs) if checks_features else []
        return {
            name: self._data.validation.summarise(name, source, self._targets[name], self.objective, checked)
            for name, source in self._job.validation.items()
        }

    def _check_positive_class(self, spec: FitSpec) -> None:
        if spec.params.scale_pos_weight != 1 and self._positive.goes_by_spelling:
            self.write_pages()
            totals = self._data.runner.ask(SumClasses(replace(spec, holdout=None)))
            self._positive.check_default(float(totals[0]), float(totals[1]), "scale_pos_weight")

    def _with_scaled_penalties(self, spec: FitSpec, saved: Checkpoint | None) -> FitSpec:
        """Scale the default penalties to the data. Those from the user or a checkpoint stay as they are."""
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
        self, spec: FitSpec, log: RoundLog, resumed: Ensemble | None, saver: Saver | None, title: str
    ) -> Ensemble:
        data, job, runner, total = self._data, self._job, self._data.runner, spec.params.n_estimators
        self.write_pages()
        for name, source in job.validation.items():
            data.page_validation(name, source, self._form, self._targets[name], self._progress)

        def assemble() -> Ensemble:
            # An interruption can leave `log` half updated, but never its list of rounds.
            return assembler.assemble(RoundLog(spec, job.monitor, log.start, log.rounds))

        def note(state: State) -> None:
            report(state.round, describe(state.metrics))
            if log.rounds[-1].waited_for_disk and not any(made.waited_for_disk for made in log.rounds[:-1]):
                logger.warning(_SLOW_DISK if spec.sample_plan else _SLOW_DISK + _SAMPLING_HELPS)
            _log_sample(log)
            if saver:
                saver.save_if_due(state.round, assemble)

        with self._progress.rounds(title, total) as report:
            begun = runner.run(Reducer.begin, self._plan(spec, self._tested_set(spec)), job.initial, resumed)
            assembler = ModelAssembler(data, spec, self.target, job.derived, job.initial, resumed, *begun)
            if job.initial and job.monitor.early_stopping_rounds and not resumed:
                log.start = runner.run(Reducer.validate)
            self.latest = lambda: assemble() if log.rounds else None
            try:
                self.ran_out_of_time = run_rounds(
                    runner, log, total, note, job.monitor.callbacks, self.cutoff
                )
            finally:
                if saver and log.rounds:
                    saver.save(assemble())
        return assemble()

    def _plan(self, spec: FitSpec, tested_set: tuple[str, int] | None) -> FitPlan:
        data = self._data
        narrowed = replace(spec, narrowings=data.narrowings())
        return FitPlan(narrowed, data.sketch, data.category_columns(tested_set), self._zones)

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
        return FitSpec(
            params=self.params,
            objective=objective,
            layout=self._data.layout,
            rows=labels.rows,
            group=self.target.group,
            gradient_unit=self._gradient_unit,
            weight_scale=labels.weight_scale,
            weighted=self.target.weight is not None,
            weight_spread=labels.weights.spread,
            holdout=holdout,
            metrics={
                name: make_metrics(wanted, found.metric_context(objective, self._positive))
                for name, found in scored.items()
            },
            class_weights=self._class_weights,
            sample_plan=plan_sample(self.params, labels.rows),
        )


def _log_sample(log: RoundLog) -> None:
    """Say how large the latest round's sample is, if the round before had another size."""
    *earlier, sample = [made.sample for made in log.rounds[-2:]]
    if sample is None or (earlier and earlier[0] and earlier[0].share == sample.share):
        return
    what = "all rows" if sample.share == 1 else f"samples of {sample.share:.1%} of the training rows"
    logger.info("From round %d, trees grow on %s.", sample.first_round, what)


def _metrics_at(ensemble: Ensemble, index: int) -> RoundMetrics:
    history = ensemble.history
    return {dataset: {name: x[index] for name, x in history[dataset].items()} for dataset in history}
