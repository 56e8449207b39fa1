"""Seeded synthetic classification data, written as Parquet one file at a time."""

import math
import tempfile
from pathlib import Path

import click
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.workloads import Workload

TARGET = "label"
SEEDS = {"signal": 0, "train": 1, "test": 2, "warm-up": 3}
CELLS_PER_FILE = 28_000_000
TEST_ROWS = 200_000
WARM_UP_ROWS = 10_000


def ensure_dataset(data_dir: Path, workload: Workload, split: str) -> Path:
    """Return the folder of the `train`, `test` or `warm-up` split, writing it unless it is there."""
    most_rows = {"train": workload.rows, "test": TEST_ROWS, "warm-up": WARM_UP_ROWS}[split]
    rows = min(workload.rows, most_rows)
    folder = data_dir / f"{split}-{rows}x{workload.features}-{workload.classes}-classes"
    if not folder.exists():
        click.echo(f"Writing {folder}", err=True)
        # The rename comes last, so that an interrupted run leaves nothing that looks complete.
        with tempfile.TemporaryDirectory(dir=data_dir) as scratch:
            draft = Path(scratch, "draft")
            _write_files(draft, workload, rows, SEEDS[split])
            draft.rename(folder)
    return folder


def _write_files(folder: Path, workload: Workload, rows: int, seed: int) -> None:
    folder.mkdir()
    # An even number of equal files lets the peers' two Dask workers take equal shares.
    files = 2 * math.ceil(rows * workload.features / (2 * CELLS_PER_FILE))
    for index in range(files):
        generator = np.random.default_rng([seed, index])
        table = _draw_table(generator, workload, (rows + index) // files)
        pq.write_table(table, folder / f"part-{index:05}.parquet")


def _draw_table(generator: np.random.Generator, workload: Workload, rows: int) -> pa.Table:
    columns = generator.standard_normal((workload.features, rows), dtype=np.float32)
    scores = np.stack([_class_score(columns, label) for label in range(workload.classes)])
    # The largest score after Gumbel noise is a draw from the softmax of the scores.
    labels = np.argmax(scores + generator.gumbel(size=scores.shape), axis=0).astype(np.int8)
    return pa.table({f"x{index:03}": column for index, column in enumerate(columns)} | {TARGET: labels})


def _class_score(columns: np.ndarray, label: int) -> np.ndarray:
    """Return a weak linear effect of every column plus curves and interactions of eight of them."""
    generator = np.random.default_rng([SEEDS["signal"], label])
    weights = generator.normal(scale=0.6 / math.sqrt(len(columns)), size=len(columns)).astype(np.float32)
    a, b, c, d, e, f, g, h = (columns[index] for index in generator.permutation(len(columns))[:8])
    curves = 0.8 * np.sin(2 * a) + 0.6 * np.abs(b) + 0.4 * c
    interactions = 0.6 * c * d + (e > 0.5) * f + 0.8 * np.tanh(a * g) * (h < 0)
    return weights @ columns + curves + interactions
