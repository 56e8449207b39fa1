"""Seeded synthetic data, written as Parquet one file at a time."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from benchmarks.data.files import count_files, ensure_folder, write_parts
from benchmarks.data.workloads import Workload

if TYPE_CHECKING:  # Importing pandas would add 30 MiB to the client that `memory` measures.
    import pandas as pd

TARGET = "label"
WEIGHT = "weight"
QUERY = "query"
SEEDS = {"signal": 0, "train": 1, "test": 2, "warm-up": 3}
TEST_ROWS = 200_000
WARM_UP_ROWS = 10_000

Columns = dict[str, np.ndarray | pa.Array]


@dataclass(frozen=True)
class Recipe:
    """Draws the label, and any other columns, to go with one file's features of shape (features, rows)."""

    name: str
    draw: Callable[[np.random.Generator, np.ndarray, Workload], Columns]
    one_row_group: bool = False
    """Whether all rows go in one row group of one file, which needs them all in memory."""


def _draw_classes(generator: np.random.Generator, columns: np.ndarray, workload: Workload) -> Columns:
    scores = np.stack([signal(columns, label) for label in range(workload.classes)])
    # The largest score after Gumbel noise is a draw from the softmax of the scores.
    return {TARGET: np.argmax(scores + generator.gumbel(size=scores.shape), axis=0).astype(np.int8)}


def _draw_weighted_numbers(
    generator: np.random.Generator, columns: np.ndarray, workload: Workload
) -> Columns:
    labels, weights = generator.normal(signal(columns)), generator.uniform(0.5, 2, columns.shape[1])
    return {TARGET: labels.astype(np.float32), WEIGHT: weights.astype(np.float32)}


CLASSES = Recipe("classes", _draw_classes)
WEIGHTED_NUMBERS = Recipe("weighted-numbers", _draw_weighted_numbers)


def ensure_dataset(data_dir: Path, workload: Workload, split: str, recipe: Recipe = CLASSES) -> Path:
    """Return the folder of the `train`, `test` or `warm-up` split, writing it unless it is there."""
    most_rows = {"train": workload.rows, "test": TEST_ROWS, "warm-up": WARM_UP_ROWS}[split]
    rows = min(workload.rows, most_rows)
    folder = data_dir / f"{split}-{rows}x{workload.features}-{workload.classes}-{recipe.name}"
    return ensure_folder(folder, partial(_write_files, replace(workload, rows=rows), recipe, SEEDS[split]))


def ensure_splits(data_dir: Path, workload: Workload) -> dict[str, Path]:
    recipe = WEIGHTED_NUMBERS if workload.is_regression else CLASSES
    return {
        split: ensure_dataset(data_dir, workload, split, recipe) for split in ("warm-up", "train", "test")
    }


def _write_files(workload: Workload, recipe: Recipe, seed: int, folder: Path) -> None:
    files = 1 if recipe.one_row_group else count_files(workload.rows, workload.features)
    tables = (
        draw_table(np.random.default_rng([seed, index]), (workload.rows + index) // files, workload, recipe)
        for index in range(files)
    )
    write_parts(tables, folder, workload.rows if recipe.one_row_group else None)


def draw_table(
    generator: np.random.Generator, rows: int, workload: Workload, recipe: Recipe = CLASSES
) -> pa.Table:
    """Draw `rows` of the workload's rows, with their labels."""
    columns = draw_normal(generator, workload.features, rows)
    return pa.table(name_columns(columns) | recipe.draw(generator, columns, workload))


def draw_frame(generator: np.random.Generator, rows: int, features: int) -> tuple["pd.DataFrame", np.ndarray]:
    """Draw features, and the score of each row that labels can be drawn around."""
    columns = draw_normal(generator, features, rows)
    return pa.table(name_columns(columns)).to_pandas(), signal(columns)


def draw_normal(generator: np.random.Generator, *shape: int) -> np.ndarray:
    return generator.standard_normal(shape, dtype=np.float32)


def name_columns(columns: Iterable[np.ndarray | pa.Array]) -> Columns:
    return {f"x{index:03}": column for index, column in enumerate(columns)}


def signal(columns: np.ndarray, label: int = 0) -> np.ndarray:
    """Return a weak linear effect of every column plus curves and interactions of eight of them."""
    generator = np.random.default_rng([SEEDS["signal"], label])
    weights = generator.normal(scale=0.6 / math.sqrt(len(columns)), size=len(columns)).astype(np.float32)
    a, b, c, d, e, f, g, h = (columns[index] for index in generator.permutation(len(columns))[:8])
    curves = 0.8 * np.sin(2 * a) + 0.6 * np.abs(b) + 0.4 * c
    interactions = 0.6 * c * d + (e > 0.5) * f + 0.8 * np.tanh(a * g) * (h < 0)
    return weights @ columns + curves + interactions
