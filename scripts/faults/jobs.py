"""The small jobs that are disturbed. Between them they have every phase."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import dask.dataframe as dd
import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from pyarrow import csv

import dboost
from dboost.learning import sampling
from dboost.runtime import inputs

_FILES, _ROWS_PER_FILE = 3, 8000
_FEATURES = ["level", "gappy", "steps", "colour"]
_COMMON = {"features": _FEATURES, "n_estimators": 8, "max_depth": 4, "learning_rate": 0.3}

JOBS: dict[str, dict[str, Any]] = {
    "large categories": {
        "target": "flag",
        "features": [*_FEATURES, "shop"],
        "categorical": "shop",
        "valid": 0.2,
    },
    "timed categories": {
        "target": "sales",
        "features": [*_FEATURES, "shop"],
        "categorical": "shop",
        "time": "id",
        "valid": "part-0.parquet",
    },
    "csv": {"data": "csv", "target": "flag", "valid": 0.2},
    "dask frame": {"data": "dask", "target": "amount", "valid": 0.2},
    "large frame": {"data": "pandas", "target": "flag", "valid": 0.2},
    "arrow dataset": {"data": "dataset", "target": "grade"},
    "lazy frame": {"data": "polars", "target": "amount"},
    "duckdb relation": {"data": "duckdb", "target": "stars", "objective": "lambdarank", "group": "shop"},
    "arrow stream": {"data": "stream", "target": "flag"},
    "multiclass": {"target": "grade", "valid": "part-0.parquet", "early_stopping_rounds": 3},
    "tree for each class": {"target": "grade", "vector_leaves": False},
    "several targets": {"target": ["amount", "sales"], "valid": 0.2},
    "calendar": {"target": "visits", "features": [*_FEATURES, "at"], "valid": "part-1.parquet"},
    "survival": {
        "target": "wait",
        "event": "came",
        "n_estimators": 4,
        "eval_metric": "concordance",
        "valid": 0.2,
    },
    "tuning": {"target": "flag", "valid": "part-0.parquet", "n_estimators": 3, "trials": 2},
    "quantile": {"target": "amount", "quantile": [0.2, 0.7], "n_estimators": 4},
    "ranking": {"target": "stars", "objective": "lambdarank", "group": "shop", "valid": "part-1.parquet"},
    "best-first": {"target": "amount", "max_depth": None, "max_leaves": 12},
    "gradient sampling": {"target": "flag", "sampling": "gradient", "subsample": 0.3},
    "rebin_every": {"target": "flag", "rebin_every": 3, "max_bins": 32, "valid": "part-2.parquet"},
    "resample_every": {
        "target": "flag",
        "sampling": "gradient",
        "subsample": 0.3,
        "resample_every": 3,
        "valid": 0.2,
    },
    "automatic sample": {"target": "flag", "n_estimators": 12, "valid": 0.2, "rows_a_leaf": 100},
    "sampled queries": {"target": "stars", "objective": "lambdarank", "group": "shop", "rows_a_leaf": 200},
}
FILTERED_JOBS: dict[str, dict[str, Any]] = {
    "filtered": {"target": "flag", "where": "id > 4000 AND steps <> 3", "valid_where": "gappy > 1"},
    "delta": {"data": "delta", "target": "amount", "where": "grade <> 'top'", "valid_where": "id >= 20000"},
    "iceberg": {"data": "iceberg", "target": "amount", "where": "steps < 15", "valid_where": "grade = 'top'"},
    "DeltaTable": {"data": "delta object", "target": "flag", "where": "steps > 2"},
    "PyIceberg table": {"data": "iceberg object", "target": "flag", "where": "id >= 3000"},
    "filtered query": {"data": "polars", "target": "flag", "where": "steps < 15", "valid_where": "gappy > 1"},
}
JOBS |= FILTERED_JOBS

_OBJECTS: dict[str, Callable[[Path], Any]] = {
    "pandas": lambda files: pq.read_table(files).to_pandas(),
    "dataset": ds.dataset,
    "polars": lambda files: pl.scan_parquet(files).filter(pl.col("steps") > 0),
    "duckdb": lambda files: duckdb.connect().read_parquet(f"{files}/*.parquet").filter("steps > 0"),
    "stream": lambda files: pq.read_table(files).to_reader(1000),
}


@dataclass(frozen=True)
class Outcome:
    model_file: bytes
    predictions: pa.Table


def write_data(folder: Path) -> None:
    (folder / "data").mkdir()
    (folder / "csv").mkdir()
    for index in range(_FILES):
        table = _draw_table(index)
        pq.write_table(table, folder / "data" / f"part-{index}.parquet", row_group_size=3000)
        csv.write_csv(table, folder / "csv" / f"part-{index}.csv")


def _open_data(form: str, folder: Path) -> Any:
    """Return the jobs' data in the given form.

    The Dask frame is repartitioned, so that its partitions depend on other tasks, which a lost worker may have run.
    """
    if form in _OBJECTS:
        return _OBJECTS[form](folder / "data")
    if form.startswith(("delta", "iceberg")):
        from faults.tables import open_table

        return open_table(form, folder)
    return (
        dd.read_parquet(folder / "data").repartition(npartitions=2 * _FILES)
        if form == "dask"
        else folder / form
    )


def _draw_table(index: int) -> pa.Table:
    random, rows = np.random.default_rng(index), _ROWS_PER_FILE
    level, gappy, noise = random.normal(size=(3, rows))
    steps, colour, shop = (random.integers(0, count, rows) for count in (20, 9, 900))
    amount = level + gappy * (steps > 9) + (colour % 3 - 1) + (shop % 5 - 2) / 2 + noise / 2
    stars = np.digitize(amount, [0, 1.5])
    hours = random.integers(0, 24 * 400, rows)
    return pa.table(
        {
            "id": np.arange(rows) + index * rows,
            "level": level.astype(np.float32),
            "gappy": np.where(random.random(rows) < 0.2, np.nan, gappy),
            "steps": steps,
            "colour": colour.astype(str),
            "shop": shop,
            "amount": amount,
            "sales": amount + 2 * level * (shop % 3 - 1),
            "flag": amount > 0.5,
            "stars": stars,
            "at": hours.astype("datetime64[h]").astype("datetime64[s]"),
            "visits": amount + 2 * (hours % 24 > 8),
            "wait": np.exp(np.minimum(amount, 2)),
            "came": amount < 2,
            "grade": np.array(["low", "middle", "top"])[stars],
        }
    )


def small_samples(rows_a_leaf: int) -> AbstractContextManager[Any]:
    """Let a small table have an automatic sample, which is drawn every three rounds.

    The caller plans the sample, so the workers' processes need no patch.
    """
    return patch.multiple(
        sampling, _ROWS_A_LEAF=rows_a_leaf, _LEAST_ROWS=1, _LEAF_MARGIN=1, _ROUNDS_A_SAMPLE=3
    )


@patch.object(inputs, "MOST_SENT_BYTES", 0)  # A small frame is then lent to the workers, as a large one is.
def run_job(name: str, folder: Path, **running: Any) -> Outcome:
    """Train on the data that `write_data` put in `folder`, and predict it."""
    keywords = _COMMON | JOBS[name]
    data = _open_data(form := keywords.pop("data", "data"), folder)
    if isinstance(valid := keywords.get("valid"), str):
        keywords["valid"] = folder / "data" / valid
    rows_a_leaf = keywords.pop("rows_a_leaf", None)
    with small_samples(rows_a_leaf) if rows_a_leaf else nullcontext():
        fit = partial(dboost.tune if "trials" in keywords else dboost.train, progress=False)
        model = getattr(found := fit(data, **keywords, **running), "model", found)
    model.save(folder / "model.json")
    data = _open_data(form, folder) if form == "stream" else data  # A stream gives its rows only once.
    dboost.predict(
        model, data, folder / "scores", keep=["id"], top_contributions=1, progress=False, **running
    )
    return Outcome((folder / "model.json").read_bytes(), pq.read_table(folder / "scores"))
