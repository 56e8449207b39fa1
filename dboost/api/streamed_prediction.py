"""`dboost.predict` and `dboost.evaluate`, which stream data of any size through a model."""

from contextlib import closing
from dataclasses import replace
from typing import Any

from dboost.api.features import open_features
from dboost.api.model import Model, Path, as_model
from dboost.api.prediction_folders import drafting_predictions, kept_fields
from dboost.api.progress import Display
from dboost.api.selection import open_selected
from dboost.errors import DataError, ParameterError
from dboost.model.ensemble import Target
from dboost.model.unseen import log_unseen
from dboost.params import ColumnParams, MonitorParams, ReasonParams, RowParams, RuntimeParams, split_keywords
from dboost.runtime.session import Session
from dboost.storage.outputs.files import output_location
from dboost.storage.outputs.model_columns import ModelColumns
from dboost.storage.outputs.predictions import WritePredictions, check_kept
from dboost.storage.sources.csv.options import Expected
from dboost.training.dataset.schema import Schema
from dboost.training.protocol.partition import SCORED, Partition
from dboost.training.scoring import evaluation as scoring


def predict(
    model: Model | Path,
    data: Any,
    out: Path,
    *,
    keep: Any = (),
    contributions: bool = False,
    top_contributions: int | None = None,
    overwrite: bool = False,
    client: Any = None,
    **parameters: Any,
) -> int:
    """Write predictions to the folder `out`, as Parquet files that sort by name into the order of the rows.

    The columns are those in `keep`, `prediction`, and for a classifier `probability_<class>`. With
    `contributions` the SHAP values follow, as `contribution_<column>` and `bias`. With several targets, each has
    its `prediction_<target>`, and for labels of 0 and 1 its `probability_<target>`.

    `top_contributions` adds that many reasons for each row. `reason_1` names the column whose SHAP value is the
    largest in size, and `reason_1_value` is that value.

    The folder appears whole or not at all. It replaces earlier predictions, but other data only with
    `overwrite`, and never what the job reads. `client`, `where`, `version` and the parameters for running are
    those of `train`. Returns the number of rows.
    """
    runtime, _ = split_keywords(
        parameters,
        RuntimeParams,
        RowParams,
        also=("keep", "contributions", "top_contributions", "overwrite", "client"),
    )
    reasons = ReasonParams(top_contributions=top_contributions).top_contributions
    loaded, folder = as_model(model, runtime.storage_options), output_location(out, runtime.storage_options)
    ensemble = loaded.ensemble
    with Session(client, runtime, Expected.of(ensemble)) as session:
        source = open_features(ensemble, data, open_selected(parameters, session))
        if source.rows == 0:
            raise DataError(f"There are no rows in {source.name}.")
        kept = kept_fields(source, keep)
        scorer = ModelColumns(loaded._predictor, contributions, reasons or 0)
        check_kept(kept, scorer.names)
        session.footprint.files += loaded.files
        with drafting_predictions(folder, session, overwrite) as draft, closing(runner := session.runner):
            runner.place(Partition(SCORED, source))
            with Display(runtime.progress).reading("Predicting", source.rows, runner.rows_read):
                files, unseen = runner.ask(WritePredictions(scorer, kept, draft))
            draft.publish(files)
    log_unseen(unseen)
    return source.rows


def evaluate(
    model: Model | Path,
    data: Any,
    metrics: Any = None,
    *,
    target: Any = None,
    weight: str | None = None,
    group: str | None = None,
    event: str | None = None,
    positive_class: Any = None,
    by: str | None = None,
    client: Any = None,
    **parameters: Any,
) -> dict[Any, Any]:
    """Score a model on labelled data, by default with its objective's metrics.

    The result maps each metric's name to its score. With `by`, it maps each value of that column to such a
    result, and None stands for missing.

    `target`, `weight`, `group`, `event` and `positive_class` default to those of training; rows are unweighted if
    the data lacks that weight column. `client`, `where`, `version` and the parameters for running are `train`'s.
    """
    runtime, _ = split_keywords(
        parameters, RuntimeParams, RowParams, also=("metrics", "weight", "by", "client")
    )
    ensemble = as_model(model, runtime.storage_options).ensemble
    wanted = MonitorParams(eval_metric=metrics).eval_metric
    named: dict[str, Any] = {"weight": weight, "group": group}
    labelled = replace(ensemble.target, **{role: name for role, name in named.items() if name is not None})
    if event is not None:
        if labelled.event is None:
            raise DataError("event goes only with a model that was trained with one.")
        labelled = replace(labelled, event=event)
    with Session(client, runtime, Expected.of(ensemble, keeps_empty_rows=False)) as session:
        source = open_features(ensemble, data, open_selected(parameters, session))
        if target is not None:
            labelled = _with_columns(labelled, Schema(source).targets(ColumnParams(target=target).target))
        if weight is not None:
            Schema(source).one(weight, "weight")
        Schema(source).scored_target(labelled, needs_queries=False)
        display = Display(runtime.progress)
        found = scoring.evaluate(
            ensemble, source, labelled, wanted, session.runner, display, positive_class, by
        )
    return found.overall if by is None else found.by_segment


def _with_columns(target: Target, names: list[str]) -> Target:
    if len(names) != len(target.names):
        raise ParameterError(
            f"The model predicts {', '.join(map(repr, target.names))}, so target must name as many columns, "
            f"and not {len(names)}."
        )
    return replace(target, column=names[0], more_targets=tuple(names[1:]))
