"""Numbering the keys of rows."""

import numpy as np
import pytest

from dboost.training.target_encoding.codes import distinct_rows


@pytest.mark.parametrize("rows", [0, 1, 5000])
def test_distinct_rows_are_those_of_numpy(rows):
    random = np.random.default_rng(0)
    colliding = np.arange(50, dtype=np.uint64) << np.uint64(40)
    keys = random.choice(np.r_[colliding, random.integers(0, 2**64, 900, np.uint64)], rows)
    _, *expected = np.unique(keys, return_index=True, return_inverse=True)
    np.testing.assert_array_equal(np.concatenate(distinct_rows(keys)), np.concatenate(expected))
