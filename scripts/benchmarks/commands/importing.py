"""The `importing` command: how closely and how fast dboost scores the models of XGBoost and LightGBM."""

from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd

import dboost
from benchmarks import options
from benchmarks.commands.accuracy.command import read_tables
from benchmarks.commands.accuracy.peers import (
    LIGHTGBM_TASKS,
    XGBOOST_TASKS,
    encode_parts,
    lightgbm_dataset,
    shared_settings,
    xgboost_matrix,
)
from benchmarks.commands.accuracy.tables import Part, Table, read_parts
from benchmarks.commands.export import largest_difference, require_agreement
from benchmarks.commands.speed.race import fill_file_cache
from benchmarks.data.synthetic import TARGET, ensure_dataset
from benchmarks.data.workloads import Workload
from benchmarks.local_cluster import local_client
from benchmarks.report import format_table, print_heading
from benchmarks.timing import fastest

_ROUNDS = 100


@click.command()
@click.option(
    "--tables",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder of real tables with a MANIFEST.json, as for `accuracy`.",
)
@click.option(
    "--rows", type=click.IntRange(0), default=20_000_000, help="Generated rows to time, or 0 for none."
)
@click.option("--repeats", type=options.COUNT, default=2, help="Report the fastest of this many runs.")
@options.data_dir_option
def importing(tables: Path | None, rows: int, repeats: int, data_dir: Path) -> None:
    """Compare imported models' predictions with their libraries', and time them from Parquet to Parquet.

    Each model has 100 rounds on 60% of a table, and predicts all its rows. Differences are computed as in the
    `export` command.
    """
    print_heading(f"Imported models of {_ROUNDS} rounds")
    if tables:
        lines = [[name, *_differences(table, data_dir)] for name, table in read_tables(tables).items()]
        click.echo(format_table(["Table", "XGBoost", "LightGBM"], lines) + "\n")
        require_agreement(lines)
    if rows:
        ours, theirs = _seconds(Workload(rows), repeats, data_dir)
        line = [f"{rows:,}", f"{ours:.1f}", f"{theirs:.1f}", f"{theirs / ours:.2f}x"]
        click.echo(format_table(["Rows", "dboost (s)", "xgboost.dask (s)", "dboost's speed"], [line]))


def _differences(table: Table, folder: Path) -> list[str]:
    parts = encode_parts(table, read_parts(table))
    features = pd.concat([part.features for part in parts], ignore_index=True)
    settings, cells = shared_settings(table, parts), []
    for fit in (_xgboost, _lightgbm):
        theirs = fit(table, parts.train, settings, features, path := folder / "peer.json")
        model = dboost.load(path, feature_names=list(features))
        cells.append(largest_difference(model, features, theirs))
    click.echo(f"{table.path.stem} {' '.join(cells)}", err=True)
    return cells


def _xgboost(
    table: Table, train: Part, settings: dict[str, Any], features: pd.DataFrame, path: Path
) -> np.ndarray:
    import xgboost

    model = xgboost.train(XGBOOST_TASKS[table.task] | settings, xgboost_matrix(train), _ROUNDS)
    model.save_model(path)
    return model.inplace_predict(features)


def _lightgbm(
    table: Table, train: Part, settings: dict[str, Any], features: pd.DataFrame, path: Path
) -> np.ndarray:
    import lightgbm

    settings = LIGHTGBM_TASKS[table.task] | settings | {"verbose": -1}
    model = lightgbm.train(settings, lightgbm_dataset(train), _ROUNDS)
    model.save_model(path)
    return model.predict(features)


def _seconds(workload: Workload, repeats: int, folder: Path) -> list[float]:
    import dask.dataframe as dd
    import xgboost.dask

    from benchmarks.contestants.with_xgboost import parameters_of

    data = ensure_dataset(folder, workload, "train")
    # Only scoring is timed, so the model learns from the small split and scores the large one.
    few = pd.read_parquet(ensure_dataset(folder, workload, "test"))
    features = few.drop(columns=TARGET)
    peer = xgboost.train(parameters_of(workload), xgboost.DMatrix(features, few[TARGET]), _ROUNDS)
    peer.save_model(path := folder / "peer.json")
    fill_file_cache(data)
    with local_client() as client:

        def theirs() -> None:
            chances = xgboost.dask.inplace_predict(
                client, peer, dd.read_parquet(data, columns=list(features))
            )
            chances.to_frame("probability").to_parquet(folder / "theirs", overwrite=True, write_index=False)

        ours = partial(dboost.predict, path, data, folder / "ours", client=client, progress=False)
        return fastest([ours, theirs], repeats)
