"""One whole fit, from sources to an ensemble."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass

from dboost.errors import ParameterError
from dboost.learning.metrics import make_metrics
from dboost.learning.objectives.base import Objective
from dboost.learning.sampling import Holdout
from dboost.learning.scaling import power_of_two_near
from dboost.model.ensemble import Ensemble
from dboost.params import Columns, Learning, Watching
from dboost.training.loop import run_rounds
from dboost.training.preparation import Surveyed, choose_objective, survey, write_pages
from dboost.training.progress import Progress
from dboost.training.reducer import Runner
from dboost.training.roles import Schema, assign_roles
from dboost.training.shard import TRAIN
from dboost.training.source import Source
from dboost.training.specs import FitSpec


@dataclass(frozen=True)
class Job:
    sources: Mapping[str, Source]
    """The training data under `TRAIN`, and the validation sets."""
    holdout: Holdout | None
    columns: Columns
    learning: Learning
    watching: Watching

    def __post_init__(self) -> None:
        """Refuse what can be refused before a cluster is involved."""
        watching = self.watching
        if (
            (watching.early_stopping_rounds or watching.eval_metric)
            and len(self.sources) == 1
            and not self.holdout
        ):
            needy = "early_stopping_rounds" if watching.early_stopping_rounds else "eval_metric"
            raise ParameterError(f"{needy} needs validation data. Add valid=0.1 or --valid 0.1, or a table.")
        roles = assign_roles(self.sources[TRAIN], self.columns)
        for source in self.sources.values():
            Schema(source).require_target(roles.target)
            Schema(source).require(roles.inputs)


def fit(job: Job, runner: Runner, progress: Progress) -> Ensemble:
    for name, source in job.sources.items():
        runner.place(name, source)
    roles = assign_roles(job.sources[TRAIN], job.columns)
    surveyed = survey(runner, job.sources, roles, job.columns.max_bins, progress)
    objective, target = choose_objective(job.learning, surveyed)
    spec = _specify(job, surveyed, objective)
    write_pages(runner, surveyed, target, objective.outputs, progress)
    record = run_rounds(runner, spec, job.watching, progress)
    return Ensemble(
        inputs=roles.inputs,
        encodings=surveyed.layout.encodings,
        target=target,
        link=objective.link,
        base_score=record.base_score,
        rounds=tuple(record.rounds),
        best_iteration=record.best_iteration,
        history=record.history,
        parameters={**asdict(job.learning), "objective": objective.name, "max_bins": job.columns.max_bins},
    )


def _specify(job: Job, surveyed: Surveyed, objective: Objective) -> FitSpec:
    training = surveyed.labels[TRAIN]
    scored = {job.holdout.name: training} if job.holdout else {}
    scored |= {name: summary for name, summary in surveyed.labels.items() if name != TRAIN}
    extent = training.labels
    return FitSpec(
        learning=job.learning,
        objective=objective,
        layout=surveyed.layout,
        rows=training.rows,
        gradient_unit=power_of_two_near(
            objective.gradient_size(extent.lowest, extent.highest) if extent else 1
        ),
        holdout=job.holdout,
        metrics={
            name: make_metrics(job.watching.eval_metric, found.setting(objective))
            for name, found in scored.items()
        },
    )
