"""The `export` command: how far XGBoost and ONNX Runtime are from dboost on exported models."""

from pathlib import Path

import click
import numpy as np
import pandas as pd

import dboost
from benchmarks import options
from benchmarks.commands.accuracy.command import read_tables
from benchmarks.commands.accuracy.ours import frame_of, settings_of
from benchmarks.commands.accuracy.tables import read_parts
from benchmarks.report import format_table, print_heading
from dboost.errors import ModelError
from dboost.model.exporting import FORMATS, export_bytes

TOLERANCE = 1e-5
_OVER = "rows over)"
CASES = [(format, encoded) for encoded in (False, True) for format in FORMATS]


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@options.only_tables_option
@options.keywords_option
def export(folder: Path, only: str | None, keywords: dict[str, object]) -> None:
    """Compare exported models' predictions with dboost's on the tables in FOLDER, as `accuracy` reads them.

    Each model has 100 rounds on 60% of the rows, and predicts all rows. A figure is the largest difference
    in a probability or value, divided by the value where that is above 1.
    """
    tables, rows, refusals = read_tables(folder), [], []
    print_heading(f"Changed settings: {keywords or 'none'}", cluster=False)
    for name in options.choose_names(only, tables):
        table, parts = tables[name], read_parts(tables[name])
        settings = settings_of(table) | {"n_estimators": 100, "early_stopping_rounds": None} | keywords
        model = dboost.train(frame_of(table, parts.train), **settings)
        features = pd.concat([part.features for part in parts], ignore_index=True)
        cells = [name]
        for format, encoded in CASES:
            try:
                cells.append(_compare(model, features, format, encoded))
            except ModelError as error:
                cells.append("refused")
                refusals.append(f"{name}: {error}")
        rows.append(cells)
        click.echo(" ".join(cells), err=True)
    header = ["Table", *(f"{format}, encoded" if encoded else format for format, encoded in CASES)]
    click.echo("\n".join([format_table(header, rows), "", *refusals]))
    require_agreement(rows)


def require_agreement(rows: list[list[str]]) -> None:
    """Fail if any of these lines has a `largest_difference` that is over the tolerance."""
    if differing := [name for name, *cells in rows if any(cell.endswith(_OVER) for cell in cells)]:
        raise click.ClickException(f"Predictions differ by over {TOLERANCE} on {', '.join(differing)}.")


def _compare(model: dboost.Model, features: pd.DataFrame, format: str, encoded: bool) -> str:
    content = export_bytes(model.ensemble, format, encoded)
    data = model.encode(features) if encoded else features
    theirs = {"xgboost": _run_xgboost, "onnx": _run_onnx}[format](content, data)
    return largest_difference(model, features, theirs)


def largest_difference(model: dboost.Model, features: pd.DataFrame, theirs: np.ndarray) -> str:
    ours = model.predict(features) if model.classes is None else model.predict_proba(features)
    ours = ours[:, 1] if ours.ndim > theirs.ndim else ours
    differences = (np.abs(theirs - ours) / np.maximum(1, np.abs(ours))).reshape(len(ours), -1).max(axis=1)
    beyond = np.count_nonzero(~(differences <= TOLERANCE))
    return f"{differences.max():.1e}" + (f" ({beyond} of {len(ours)} {_OVER}" if beyond else "")


def _run_xgboost(content: bytes, data: pd.DataFrame | np.ndarray) -> np.ndarray:
    import xgboost

    booster = xgboost.Booster(model_file=bytearray(content))
    if isinstance(data, pd.DataFrame):
        data = data.copy()
        for name, known in booster.get_categories(export_to_arrow=True).to_arrow() or ():
            if known is not None:
                data[name] = pd.Index(known.to_pylist()).get_indexer(data[name])
                data[name] = pd.Categorical.from_codes(data[name], known.to_pylist())
        data[data.select_dtypes(exclude=["number", "bool", "category"]).columns] = np.nan
    return booster.inplace_predict(data)


def _run_onnx(content: bytes, data: pd.DataFrame | np.ndarray) -> np.ndarray:
    import onnxruntime

    session = onnxruntime.InferenceSession(content)
    if isinstance(data, np.ndarray):
        feeds = {"features": data}
    elif len(session.get_inputs()[0].shape) == 2:
        feeds = {"features": data.to_numpy(np.float64)}
    else:
        feeds = {name: _onnx_column(column) for name, column in data.items()}
    return session.run(None, feeds)[-1]


def _onnx_column(column: pd.Series) -> np.ndarray:
    if column.dtype.kind == "M":
        return (column - pd.Timestamp(0, tz=column.dt.tz)).dt.total_seconds().to_numpy()
    return column.to_numpy(object, na_value="") if column.dtype.kind == "O" else column.to_numpy(np.float64)
