"""The jobs whose memory is measured: the labels and extra columns of each, and its keywords."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.random import Generator

from benchmarks.data import labels
from benchmarks.data.synthetic import CLASSES, QUERY, TARGET, Columns, Recipe, signal
from benchmarks.data.workloads import Workload

CATEGORIES = {"customer": 2_000_000, "region": 50, "product": 12, "channel": 4}


@dataclass(frozen=True)
class MemoryJob:
    recipe: Recipe
    keywords: dict[str, object]
    sizes: tuple[int, ...] = (20_000_000, 40_000_000)
    features: int = Workload.features


def _scattered_queries(generator: Generator, columns: np.ndarray, workload: Workload) -> Columns:
    """Draw each file's query ids from all queries, so that a query's rows lie in many files."""
    queries = generator.integers(workload.rows // labels.QUERY_ROWS, size=columns.shape[1])
    return {QUERY: queries, TARGET: labels.grades(generator, signal(columns))}


def _values(generator: Generator, columns: np.ndarray, workload: Workload) -> Columns:
    return {TARGET: labels.heavy_tailed(generator, signal(columns))}


def _categories(generator: Generator, columns: np.ndarray, workload: Workload) -> Columns:
    codes = {name: generator.integers(count, size=columns.shape[1]) for name, count in CATEGORIES.items()}
    # The sine of a square gives each category an effect of its own, the same in every file.
    scores = signal(columns) + sum(np.sin(column**2) for column in codes.values())
    texts = {name: _as_text(name, column) for name, column in codes.items()}
    return texts | {TARGET: labels.two_classes(generator, scores)}


def _as_text(prefix: str, codes: np.ndarray) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pa.array(codes).cast(pa.string()), "-")


JOBS = {
    "plain": MemoryJob(CLASSES, {}),
    "ranking": MemoryJob(Recipe("queries", _scattered_queries), {"objective": "lambdarank", "group": QUERY}),
    "quantile": MemoryJob(Recipe("values", _values), {"objective": "quantile", "quantile": [0.1, 0.5, 0.9]}),
    "statistics": MemoryJob(Recipe("categories", _categories), {"category_statistics": True}),
    "row-group": MemoryJob(replace(CLASSES, name="row-group", one_row_group=True), {}, (18_000_000,)),
    "wide": MemoryJob(CLASSES, {}, (200_000,), features=2000),
}
