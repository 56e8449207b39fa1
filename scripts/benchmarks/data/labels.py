"""Labels of each kind, drawn around a score for each row."""

import numpy as np
from numpy.random import Generator

GRADES = 4
QUERY_ROWS = 20


def normal(generator: Generator, scores: np.ndarray) -> np.ndarray:
    return generator.normal(scores)


def heavy_tailed(generator: Generator, scores: np.ndarray) -> np.ndarray:
    return scores + generator.standard_t(3, len(scores))


def counts(generator: Generator, scores: np.ndarray) -> np.ndarray:
    return generator.poisson(np.exp(scores / 2))


def amounts(generator: Generator, scores: np.ndarray) -> np.ndarray:
    return generator.gamma(2, np.exp(scores / 2))


def summed_amounts(generator: Generator, scores: np.ndarray) -> np.ndarray:
    return generator.gamma(counts(generator, scores))


def two_classes(generator: Generator, scores: np.ndarray) -> np.ndarray:
    return (generator.logistic(scores) > 0).astype(np.int8)


def grades(generator: Generator, scores: np.ndarray) -> np.ndarray:
    return np.clip(normal(generator, scores), 0, GRADES - 1).astype(np.int8)


def query_ids(rows: int) -> np.ndarray:
    return np.arange(rows) // QUERY_ROWS
