"""The summary of a column's distinct values."""

import operator
from functools import reduce

import numpy as np
import pyarrow as pa
import pytest

from dboost.learning.sketch import DISTINCT_KEPT, DistinctFinder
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
