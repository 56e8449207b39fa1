"""Tables with many outputs, each of which follows a signal of its own or a mixture of a few shared ones."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.contestants.loading import to_matrix
from benchmarks.data.synthetic import SEEDS, TARGET, Columns, Recipe, ensure_dataset, signal
from benchmarks.data.workloads import Workload
from benchmarks.losses import log_loss, rmse

SHARED_SIGNALS = 8
_TEST_ROWS = 50_000


@dataclass(frozen=True)
class Task:
    workload: Workload
    """Its `classes` is the number of outputs, also if those are targets."""
    is_regression: bool
    shares_signals: bool

    @property
    def targets(self) -> list[str]:
        return [f"{TARGET}{x:03}" for x in range(self.workload.classes)] if self.is_regression else [TARGET]

    def ensure_splits(self, data_dir: Path) -> dict[str, Path]:
        name = f"{'targets' if self.is_regression else 'labels'}-{'shared' if self.shares_signals else 'own'}"
        recipe = Recipe(name, self._draw)
        return {split: ensure_dataset(data_dir, self.workload, split, recipe) for split in ("train", "test")}

    def arrays(self, table: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        """Return the features, and labels of shape (rows,) or (rows, targets)."""
        labels = to_matrix(table.select(self.targets)) if self.is_regression else table[TARGET].to_numpy()
        return to_matrix(table.drop_columns(self.targets)), labels

    def test_arrays(self, folder: Path) -> tuple[np.ndarray, np.ndarray]:
        return self.arrays(pq.read_table(folder)[:_TEST_ROWS])

    def loss(self, labels: np.ndarray, predictions: np.ndarray) -> float:
        return (rmse if self.is_regression else log_loss)(labels, predictions)

    def _draw(self, generator: np.random.Generator, columns: np.ndarray, workload: Workload) -> Columns:
        signals = SHARED_SIGNALS if self.shares_signals else workload.classes
        scores = np.stack([signal(columns, number) for number in range(signals)])
        if self.shares_signals:
            mixture = np.random.default_rng(SEEDS["signal"]).normal(size=(workload.classes, signals))
            scores = (mixture / math.sqrt(signals)).astype(np.float32) @ scores
        if self.is_regression:
            return dict(zip(self.targets, generator.normal(scores).astype(np.float32), strict=True))
        return {TARGET: np.argmax(scores + generator.gumbel(size=scores.shape), axis=0).astype(np.int16)}
