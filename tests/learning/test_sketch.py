"""The summary of a column's distinct values."""

import operator
from functools import reduce

import numba
import numpy as np
import pyarrow as pa
import pytest

from dboost.kernels.hashing import checksum, number_key
from dboost.kernels.summaries import DISTINCT_KEPT, summarise_numbers
from dboost.learning.sketch import DistinctFinder, DistinctNumbers, empty_key_tables
from dboost.model.values import keys_of


def summarise(*batches):
    finder = DistinctFinder(np.float64)
    for values in batches:
        finder.add(keys_of(pa.array(values)), values)
    return finder.result()


@pytest.mark.parametrize("count", [1, 300, DISTINCT_KEPT - 1, DISTINCT_KEPT, 30_000])
def test_the_summary_ignores_order_and_cutting(count):
    random = np.random.default_rng(count)
    distinct = random.normal(size=count)
    values = np.tile(distinct, 3)
    parts = np.split(random.permutation(values), np.sort(random.integers(0, len(values), 6)))
    whole = summarise(values)
    for other in (summarise(*parts), reduce(operator.add, map(summarise, parts))):
        np.testing.assert_array_equal(other.keys, whole.keys)
        np.testing.assert_array_equal(other.values, whole.values)
    assert whole.count == pytest.approx(count, rel=0.1)
    assert whole.complete == (count < DISTINCT_KEPT)
    if whole.complete:
        assert sorted(whole.values) == sorted(distinct)


@numba.njit
def number_keys(values):
    keys = np.empty(len(values), np.uint64)
    for row in range(len(values)):
        keys[row] = number_key(values[row])
    return keys


def summarise_block(matrix, weights, first_row):
    found, checksums = empty_key_tables(*matrix.shape), np.zeros(len(matrix), np.uint64)
    summarise_numbers(matrix.copy(), np.arange(len(matrix)), first_row, weights, found, checksums)
    return DistinctNumbers.among(found.tables), checksums


@pytest.mark.parametrize("cuts", [[], [3, 700, 701, 20_000]], ids=["whole", "cut"])
def test_a_block_keeps_the_values_of_lowest_keys_in_each_column(cuts):
    random, rows = np.random.default_rng(0), 30_000
    counts = [1, DISTINCT_KEPT - 1, DISTINCT_KEPT, DISTINCT_KEPT + 1, 2 * DISTINCT_KEPT, rows]
    pools = [*(random.normal(size=count) for count in counts), [np.nan], [np.nan, -np.inf, -0.0, 0.0, 5e-324]]
    matrix, weights = np.array([random.choice(pool, rows) for pool in pools]), np.ones(rows)
    matrix[:, 5], weights[5] = 99.0, 0.0
    parts = map(summarise_block, np.split(matrix, cuts, axis=1), np.split(weights, cuts), [0, *cuts])
    distinct, checksums = (reduce(operator.add, each) for each in zip(*parts, strict=True))
    for column, found, total in zip(matrix, distinct.values(), checksums, strict=True):
        keys = number_keys(column)
        counted = (weights > 0) & ~np.isnan(column)
        lowest = np.unique(keys[counted], return_index=True)[1][:DISTINCT_KEPT]
        np.testing.assert_array_equal(np.sort(found[~np.isnan(found)]), np.sort(column[counted][lowest]))
        assert total == checksum(keys, 0)
