"""`dboost.train` and `dboost.cv`."""

import statistics
from dataclasses import dataclass
from typing import Any

import numpy as np

from dboost.api.fitting import open_fitting
from dboost.api.model import Model
from dboost.api.planning import VALID, Targets
from dboost.api.prepared import Prepared
from dboost.errors import ParameterError
from dboost.params import CvParams
from dboost.training.cross_validation.folds import check_groups, choose_row_order, make_folds
from dboost.training.driver.fit import Fit


def train(
    data: Any, target: Targets = None, *, valid: Any = None, client: Any = None, **parameters: Any
) -> Model:
    """Fit gradient-boosted trees.

    Parameters
    ----------
    data
        A path, folder, glob, URL or list of them; a Delta, Iceberg, pandas, Polars, Arrow or Dask table; or what
        `prepare` gave. `where` and `version` choose its rows.
    target
        The column to predict, or a list of several. See docs/targets.md.
    valid
        Data to score after each round, a mapping from names to such data, or the share of `data` to hold out.
        With `time`, that share is the latest rows. `valid_where` holds out rows by a filter in place of this.
    client
        A `distributed.Client` or a scheduler's address. By default Dask's current client, or with none,
        threads in this process.
    **parameters
        See docs/parameters.md.

    A KeyboardInterrupt during the fit has the rounds trained so far as its attribute `model`.
    """
    with open_fitting(data, target, valid, client, parameters) as fitting:
        job, saved, display = fitting.job, fitting.earlier.saved, fitting.display
        fit = Fit(fitting.data, job, display)
        try:
            return Model(fit.run(fit.holdout(saved), job.checkpoints, saved), display.seconds)
        except KeyboardInterrupt as interruption:
            ensemble = fit.latest()
            vars(interruption)["model"] = ensemble and Model(ensemble)
            raise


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
    client: Any = None,
    **parameters: Any,
) -> CrossValidation:
    """Cross-validate. The data is read and binned once, and each fold stops early by itself.

    `strategy` is "plain", "stratified", "grouped" (by the column `group`) or "time" (by the column `time`, else
    in the order of the rows). The default goes by `time`, else `group`, else the classes. Other parameters are
    those of `train`. The folds share a `time_limit` evenly.
    """
    if "valid" in parameters or parameters.get("valid_where") is not None:
        raise ParameterError("cv holds out each fold in turn, so it takes no valid or valid_where.")
    folding = CvParams(folds=folds, strategy=strategy)
    if not isinstance(data, Prepared) and parameters.get("init_model") is None:  # Before any row is read.
        check_groups(folding.strategy, parameters.get("group"))
    with open_fitting(data, target, 0.5, client, parameters, "fold-1") as fitting:
        preparation, job = fitting.data, fitting.job
        fit = Fit(preparation, job, fitting.display)
        fit.write_pages()
        time, seed = preparation.columns.time, job.params.random_state
        order = choose_row_order(folding.strategy, time, fit.target, seed)
        holdouts = make_folds(preparation.runner, order, folding.folds, preparation.source.rows, VALID)
        models: list[Model] = []
        for number, holdout in enumerate(holdouts, 1):
            checkpoints = job.checkpoints and job.checkpoints.within(f"fold-{number}")
            saved = checkpoints.load() if checkpoints and number > 1 else fitting.earlier.saved
            fit.cutoff = job.cutoff.first_of(len(holdouts) - len(models))
            models.append(Model(fit.run(holdout, checkpoints, saved, f"Fold {number}")))
    return CrossValidation(tuple(models))
