"""`dboost.predict` and `dboost.evaluate`, which stream data of any size through a model."""

import os
from dataclasses import replace
from typing import Any

import pyarrow as pa

from dboost.api.model import Model, Path, load, open_features
from dboost.api.progress import Display
from dboost.errors import DataError, ParameterError
from dboost.params import Columns, Running, Watching, split_keywords
from dboost.runtime.runners import open_runner
from dboost.storage.outputs import check_apart, output_location
from dboost.storage.predictions import WritePredictions, publishing
from dboost.training import scoring
from dboost.training.reducer import Reducer
from dboost.training.roles import Schema
from dboost.training.shard import SCORED
from dboost.training.source import Source


def predict(
    model: Model | Path,
    data: Any,
    out: Path,
    *,
    keep: Any = (),
    overwrite: bool = False,
    client: Any = None,
    **parameters: Any,
) -> int:
    """Write predictions to the folder `out`, as Parquet files that sort by name into the order of the rows.

    The columns are those in `keep`, `prediction`, and for a classifier `probability_<class>`. The folder
    appears whole or not at all. It replaces earlier predictions, but other data only with `overwrite`.
    `client` and the parameters for running are those of `train`. Returns the number of rows.
    """
    (running,) = split_keywords(parameters, Running, also=("keep", "overwrite", "client"))
    ensemble = _model(model, running).ensemble
    source = open_features(ensemble, data, running.storage_options)
    if source.rows == 0:
        raise DataError(f"There are no rows in {source.name}.")
    kept, folder = (
        _kept_fields(source, Columns(features=keep).features),
        output_location(out, running.storage_options),
    )
    check_apart(folder, [source])
    with publishing(folder, overwrite) as staging, open_runner(client, running) as runner:
        runner.place(SCORED, source)
        with Display(running.progress).reading("Predicting", source.rows, runner.rows_read):
            scoring.log_unseen(runner.run(Reducer.ask, WritePredictions.of(ensemble, kept, staging)))
    return source.rows


def evaluate(
    model: Model | Path,
    data: Any,
    metrics: Any = None,
    *,
    target: str | None = None,
    weight: str | None = None,
    client: Any = None,
    **parameters: Any,
) -> dict[str, float]:
    """Score a model on labelled data, by default with its objective's metrics.

    `target` and `weight` default to the columns that training used; rows are unweighted if the data lacks that
    weight column. `client` and the parameters for running are those of `train`.
    """
    (running,) = split_keywords(parameters, Running, also=("metrics", "weight", "client"))
    ensemble = _model(model, running).ensemble
    source, trained = open_features(ensemble, data, running.storage_options), ensemble.target
    if weight is None and any(column.name == trained.weight for column in source.columns):
        weight = trained.weight
    labelled = replace(trained, column=target or trained.column, weight=weight)
    Schema(source).require_target(labelled)
    with open_runner(client, running) as runner:
        wanted = Watching(eval_metric=metrics).eval_metric
        return scoring.evaluate(ensemble, source, labelled, wanted, runner, Display(running.progress))


def _model(model: Model | Path, running: Running) -> Model:
    if not isinstance(model, Model | str | os.PathLike):
        raise ParameterError(f"model must be a dboost.Model or the path of one, not {model!r}.")
    return model if isinstance(model, Model) else load(model, running.storage_options)


def _kept_fields(source: Source, names: tuple[str, ...]) -> pa.Schema:
    schema, role = Schema(source), "column to keep"
    flat = [
        c.name
        for name in names
        for wanted in [schema.expand([name], role)]
        for c in source.columns
        if c.name in wanted
    ]
    types = {name: schema.one(name, role).type for name in flat}
    return pa.schema(
        {name: kind.value_type if pa.types.is_dictionary(kind) else kind for name, kind in types.items()}
    )
