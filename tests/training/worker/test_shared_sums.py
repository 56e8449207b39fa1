"""Threads that share a few sets of sums."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from dboost.training.protocol.resources import Budget
from dboost.training.worker.shared_sums import SharedSums


@pytest.mark.parametrize(("working", "most_sets"), [(1, 1), (4 * 2 * 80, 2)])
def test_threads_lose_no_sum_and_stay_within_the_budget(working, most_sets):
    shared = SharedSums((10,), Budget(working, 0))

    def add(number):
        with shared.borrowed() as sums:
            before = sums.copy()
            time.sleep(0.001)  # Another thread with the same set would now overwrite this one's sum.
            sums[:] = before + number
            return id(sums)

    with ThreadPoolExecutor(8) as threads:
        sets = set(threads.map(add, range(40)))
    assert len(sets) <= most_sets
    np.testing.assert_array_equal(shared.total(), np.full(10, sum(range(40))))


def test_a_shard_without_rows_has_no_total():
    assert SharedSums((10,), Budget(1000, 0)).total() is None
