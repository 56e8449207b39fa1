"""`dboost.train`."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

from dboost.api.model import Model
from dboost.api.progress import Display
from dboost.errors import ParameterError
from dboost.learning.sampling import Holdout
from dboost.params import GROUPS, PATIENT_ROUNDS, Running, split_keywords
from dboost.runtime.runners import open_runner
from dboost.storage.sources import open_source
from dboost.training.fitting import Job, fit
from dboost.training.shard import TRAIN

VALID = "valid"


def train(
    data: Any, target: str | None = None, *, valid: Any = None, client: Any = None, **parameters: Any
) -> Model:
    """Fit gradient-boosted trees.

    Parameters
    ----------
    data
        A path, folder, glob, URL or list of them, or a pandas, Polars or Arrow table.
    target
        The column to predict.
    valid
        Data to score after each round, a mapping from names to such data, or the share of `data` to hold out.
    client
        A `distributed.Client` or a scheduler's address. By default Dask's current client, or with none,
        threads in this process.
    **parameters
        See docs/parameters.md.
    """
    return train_job(*plan_job(data, valid, {"target": target, **parameters}), client)


def plan_job(data: Any, valid: Any, parameters: Mapping[str, Any]) -> tuple[Job, Running]:
    """Check all that can be checked without a cluster."""
    if parameters.get("early_stopping_rounds"):
        parameters = {"n_estimators": PATIENT_ROUNDS, **parameters}
    columns, learning, watching, running = split_keywords(parameters, *GROUPS, also=("valid", "client"))
    holdout, tables = None, {}
    if isinstance(valid, Real):
        if not 0 < float(valid) < 1:
            raise ParameterError(f"valid must be data, or a share above 0 and below 1, not {valid!r}.")
        holdout = Holdout(VALID, float(valid), learning.random_state)
    elif valid is not None:
        tables = (
            {str(name): table for name, table in valid.items()}
            if isinstance(valid, Mapping)
            else {VALID: valid}
        )
    if TRAIN in tables:
        raise ParameterError(
            f"A validation set cannot be named {TRAIN!r}, which the history uses for the training loss."
        )
    sources = {
        name: open_source(table, running.storage_options) for name, table in {TRAIN: data, **tables}.items()
    }
    return Job(sources, holdout, columns, learning, watching), running


def train_job(job: Job, running: Running, client: Any) -> Model:
    with open_runner(client, running) as runner:
        return Model(fit(job, runner, Display(running.progress)))
