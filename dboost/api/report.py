"""`dboost.report`, which writes an HTML page about a model."""

from typing import Any

from dboost.api.features import open_features
from dboost.api.model import Model, Path, as_model
from dboost.api.progress import Display
from dboost.api.selection import open_selected
from dboost.errors import DataError, ParameterError
from dboost.learning.objectives import OBJECTIVES
from dboost.model.ensemble import Ensemble
from dboost.model.predictor import Predictor
from dboost.params import RowParams, RuntimeParams, split_keywords
from dboost.reports.canvas import require_matplotlib
from dboost.reports.data_charts import DataCharts
from dboost.reports.pages import report_html
from dboost.runtime.session import Session
from dboost.storage.outputs.files import check_writable, output_location, write_whole
from dboost.storage.outputs.footprint import Footprint
from dboost.storage.sources.csv.options import Expected
from dboost.storage.timings import load_timings
from dboost.training.dataset.schema import Schema
from dboost.training.protocol.source import Source
from dboost.training.scoring import evaluation as scoring
from dboost.training.scoring.row_sample import sample_rows

_CHARTED_ROWS, _CHARTED_SCORES = 50_000, 2**22


def report(
    model: Model | Path,
    out: Path,
    data: Any = None,
    *,
    by: str | None = None,
    client: Any = None,
    **parameters: Any,
) -> None:
    """Write one HTML page about a model, which needs no other file and no network.

    With `data` it also shows SHAP values and partial dependence, and if that has labels, how well the model does.
    `by` names a column, each of whose values then gets its own scores.
    `client`, `where`, `version` and the parameters for running are those of `train`.
    """
    runtime, _ = split_keywords(parameters, RuntimeParams, RowParams, also=("data", "by", "client"))
    if by is not None and data is None:
        raise ParameterError("by needs data, with labels.")
    require_matplotlib()
    loaded, location = as_model(model, runtime.storage_options), output_location(out, runtime.storage_options)
    ensemble, timings, data_charts = loaded.ensemble, loaded.timings, None
    Footprint(loaded.files).check_output(location)
    if not isinstance(model, Model):
        timings = load_timings(output_location(model, runtime.storage_options), ensemble)
    if data is not None:
        with Session(client, runtime, Expected.of(ensemble, keeps_empty_rows=False)) as session:
            source = open_features(ensemble, data, open_selected(parameters, session))
            session.footprint.check_output(location)
            check_writable(location)
            data_charts = _gather(ensemble, source, session, by)
    write_whole(location, report_html(ensemble, timings, data_charts).encode())


def _gather(ensemble: Ensemble, source: Source, session: Session, by: str | None) -> DataCharts:
    predictor, display, target = Predictor(ensemble), Display(session.runtime.progress), None
    scores = scoring.Evaluation({}, {}, {})
    if {column.name for column in source.columns}.issuperset(ensemble.target.names):
        target = Schema(source).scored_target(ensemble.target, needs_queries=False)
        # A user's own objective is not saved, and an imported ranking does not know its queries.
        objective = OBJECTIVES.get(str(ensemble.parameters.get("objective")))
        if objective and not (objective.needs_queries and ensemble.target.group is None):
            scores = scoring.evaluate(ensemble, source, ensemble.target, (), session.runner, display, by=by)
    if by is not None and not scores.overall:
        raise DataError(
            f"by needs the labels {ensemble.target.column!r} in the data, and a built-in objective."
        )
    columns = list(dict.fromkeys([*predictor.columns, *(target.columns if target else ())]))
    with display.reading("Sampling", source.rows, session.runner.rows_read):
        rows = min(_CHARTED_ROWS, _CHARTED_SCORES // ensemble.outputs)
        sample = sample_rows(session.runner, source, columns, rows)
    return DataCharts(predictor, source.name, source.rows, sample, target, scores, by)
