"""`dboost.train`."""

from typing import Any

from dboost.api.fitting import open_fitting
from dboost.api.model import Model
from dboost.api.planning import Targets
from dboost.training.driver.category_values import with_category_values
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
            finished = fit.run(fit.holdout(saved), job.checkpoints, saved)
            return Model(with_category_values(finished, fitting.data), display.seconds)
        except KeyboardInterrupt as interruption:
            ensemble = fit.latest()
            vars(interruption)["model"] = ensemble and Model(ensemble)
            raise
