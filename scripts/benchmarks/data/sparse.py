"""The sparse workload. A split's folder holds one SciPy matrix and its labels."""

from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse

from benchmarks.data.files import ensure_folder
from benchmarks.data.synthetic import SEEDS, TEST_ROWS, WARM_UP_ROWS
from benchmarks.data.workloads import Workload

MATRIX, LABELS = "matrix.npz", "labels.npy"
INFORMATIVE_FEATURES = 500


def ensure_sparse_splits(data_dir: Path, workload: Workload) -> dict[str, Path]:
    sizes = {"warm-up": WARM_UP_ROWS, "train": workload.rows, "test": TEST_ROWS}
    return {
        split: ensure_folder(
            data_dir / f"{split}-{rows}x{workload.features}-sparse-{workload.density}",
            partial(_write, workload, rows, SEEDS[split]),
        )
        for split, rows in sizes.items()
    }


def _write(workload: Workload, rows: int, seed: int, folder: Path) -> None:
    """Write entries that are spread evenly and have continuous values. Only a few features affect the label."""
    generator, width = np.random.default_rng(seed), workload.features
    gaps = generator.geometric(workload.density, int(rows * width * workload.density * 1.05) + 1000)
    cells = np.cumsum(gaps) - 1
    cells = cells[cells < rows * width]
    starts = np.searchsorted(cells, np.arange(rows + 1) * width).astype(np.int32)
    values = generator.standard_exponential(len(cells), np.float32)
    matrix = sparse.csr_matrix((values, (cells % width).astype(np.int32), starts), (rows, width))
    signal, weights = np.random.default_rng(SEEDS["signal"]), np.zeros(width, np.float32)
    weights[signal.choice(width, INFORMATIVE_FEATURES, replace=False)] = signal.standard_t(
        3, INFORMATIVE_FEATURES
    )
    sparse.save_npz(folder / MATRIX, matrix, compressed=False)
    np.save(folder / LABELS, (generator.logistic(matrix @ weights) > 0).astype(np.int8))


def read_sparse(folder: Path) -> tuple[sparse.csr_matrix, np.ndarray] | None:
    """Return the matrix and its labels, or None if the folder holds Parquet."""
    return (
        (sparse.load_npz(folder / MATRIX), np.load(folder / LABELS)) if (folder / MATRIX).exists() else None
    )
