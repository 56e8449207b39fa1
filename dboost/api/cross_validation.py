"""`dboost.cv`."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from dboost.api.fitting import open_fitting
from dboost.api.model import Model, Path
from dboost.api.planning import VALID, Fitting, Targets
from dboost.api.prediction_folders import drafting_predictions, kept_fields
from dboost.api.prepared import Prepared
from dboost.errors import DataError, ParameterError
from dboost.model.ensemble import output_names
from dboost.model.values import family_of
from dboost.params import CvParams
from dboost.storage.outputs.files import output_location
from dboost.storage.outputs.model_columns import prediction_names
from dboost.storage.outputs.out_of_fold import FOLD, OutOfFoldColumns
from dboost.storage.outputs.predictions import WritePredictions, check_kept
from dboost.training.cross_validation.folds import check_groups, choose_row_order, gap_in_units, make_folds
from dboost.training.cross_validation.latest_rows import CountLearnt
from dboost.training.dataset.schema import Schema
from dboost.training.driver.category_values import with_category_values
from dboost.training.driver.fit import Fit
from dboost.training.driver.scored_data import place
from dboost.training.protocol.holdout import Holdout
from dboost.training.protocol.partition import SCORED, Partition
from dboost.training.worker.requests import DropDataset


@dataclass(frozen=True)
class CrossValidation:
    """What `cv` found. Scores are those of each fold's best round."""

    models: tuple[Model, ...]

    @property
    def scores(self) -> dict[str, list[float]]:
        """For each metric, each fold's score."""
        names = self.models[0].history[VALID]
        return {
            name: [model.history[VALID][name][model.best_iteration - 1] for model in self.models]
            for name in names
        }

    @property
    def mean(self) -> dict[str, float]:
        return {name: statistics.fmean(scores) for name, scores in self.scores.items()}

    @property
    def std(self) -> dict[str, float]:
        return {name: float(np.std(scores)) for name, scores in self.scores.items()}

    @property
    def best_iterations(self) -> list[int]:
        return [model.best_iteration for model in self.models]


def cv(
    data: Any,
    target: Targets = None,
    *,
    folds: int = 5,
    strategy: str = "auto",
    gap: Any = None,
    out: Path | None = None,
    keep: Any = (),
    overwrite: bool = False,
    client: Any = None,
    **parameters: Any,
) -> CrossValidation:
    """Cross-validate. The data is read and binned once, and each fold stops early by itself.

    `strategy` is "plain", "stratified", "grouped" (by the column `group`) or "time" (by the column `time`, else
    in the order of the rows). The default goes by `time`, else `group`, else the classes. A fold by time learns
    from no row in the `gap` before it, such as "7D".

    `out` is a folder for each row's `fold` and its prediction by that fold's model. It is written as by `predict`,
    which explains `keep` and `overwrite`. Other parameters are those of `train`. The folds share a `time_limit`.
    """
    if "valid" in parameters or parameters.get("valid_where") is not None:
        raise ParameterError("cv holds out each fold in turn, so it takes no valid or valid_where.")
    if out is None and (np.size(keep) or overwrite):
        raise ParameterError("keep and overwrite need out, the folder for the out-of-fold predictions.")
    folding = CvParams(folds=folds, strategy=strategy, gap=gap)
    if not isinstance(data, Prepared) and parameters.get("init_model") is None:  # Before any row is read.
        check_groups(folding.strategy, parameters.get("group"))
    with open_fitting(data, target, 0.5, client, parameters, "fold-1") as fitting, ExitStack() as stack:
        fit = Fit(fitting.data, fitting.job, fitting.display)
        write = None if out is None else stack.enter_context(_predicting(fitting, fit, out, keep, overwrite))
        holdouts = _cut(fitting, fit, folding)
        if write and fit.objective.needs_queries and holdouts[0].order.by_time:
            raise ParameterError(
                "out cannot be written for a ranking with folds by time. Choose grouped folds."
            )
        models = tuple(_fit_folds(fitting, fit, holdouts))
        if write:
            write(models, holdouts)
    return CrossValidation(models)


def _cut(fitting: Fitting, fit: Fit, folding: CvParams) -> list[Holdout]:
    data, time = fitting.data, fitting.data.columns.time
    order = choose_row_order(folding.strategy, time, fit.target, fitting.job.params.random_state)
    family = None if time is None else family_of(Schema(data.source).one(time, "time").type)
    gap = gap_in_units(folding.gap, order, family)
    fit.write_pages()
    holdouts = make_folds(data.runner, order, folding.folds, data.source.rows, VALID, gap)
    if gap and not data.runner.ask(CountLearnt(holdouts[0])):
        raise DataError(
            "The gap leaves the first fold no row to learn from. Shorten it, or make fewer folds."
        )
    return holdouts


def _fit_folds(fitting: Fitting, fit: Fit, holdouts: Sequence[Holdout]) -> Iterator[Model]:
    job = fitting.job
    for number, holdout in enumerate(holdouts, 1):
        checkpoints = job.checkpoints and job.checkpoints.within(f"fold-{number}")
        saved = checkpoints.load() if checkpoints and number > 1 else fitting.earlier.saved
        fit.cutoff = job.cutoff.first_of(len(holdouts) - number + 1)
        ensemble = fit.run(holdout, checkpoints, saved, f"Fold {number}")
        yield Model(with_category_values(ensemble, fitting.data))


@contextmanager
def _predicting(
    fitting: Fitting, fit: Fit, out: Path, keep: Any, overwrite: bool
) -> Iterator[Callable[[Sequence[Model], Sequence[Holdout]], None]]:
    """Check the folder before any fit, and yield the function that fills it."""
    data, session = fitting.data, fitting.session
    kept, runner = kept_fields(data.source, keep), data.runner
    names = output_names(
        fit.target, vars(fit.params) | {"objective": fit.objective.name}, fit.objective.outputs
    )
    check_kept(kept, [FOLD, *prediction_names(fit.target, fit.objective.link, names)])
    folder = output_location(out, session.runtime.storage_options)
    session.footprint.files += fitting.earlier.files
    # The footprint protects only what a folder holds already, and a checkpoint may not exist yet.
    if any(f"{name}/".startswith(f"{folder.name}/") for name in fitting.earlier.files):
        raise ParameterError("out is replaced whole, so it cannot hold the checkpoint or the init_model.")

    def write(models: Sequence[Model], holdouts: Sequence[Holdout]) -> None:
        scorer = OutOfFoldColumns([model.ensemble for model in models], holdouts, data.columns.time)
        place(runner, Partition(SCORED, data.source))
        with fitting.display.reading("Predicting", data.source.rows, runner.rows_read):
            files, _ = runner.ask(WritePredictions(scorer, kept, draft))
        runner.ask(DropDataset(SCORED))
        draft.publish(files)

    with drafting_predictions(folder, session, overwrite) as draft:
        yield write
