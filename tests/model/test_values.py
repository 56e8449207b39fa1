"""Arrow arrays as numbers and keys."""

import numpy as np
import pyarrow as pa
import pytest

from dboost.model.values import keys_of, numbers_of


@pytest.mark.parametrize("start", [0, 3, 8, 21])
def test_a_slice_has_its_own_nulls(start):
    values = np.where(np.random.default_rng(0).random(70) < 0.4, np.nan, np.arange(70))
    guarded = np.zeros(30 + 16)
    numbers_of(pa.array(values, from_pandas=True).slice(start, 30), guarded[8:-8])
    np.testing.assert_array_equal(guarded, np.pad(values[start : start + 30], 8))


@pytest.mark.parametrize("index_type", [pa.int8(), pa.uint32(), pa.int64()])
def test_a_dictionary_gives_the_keys_of_its_values(index_type):
    indices = pa.array([1, 2, None, 0, 1, 0, None, 2], index_type)
    array = pa.DictionaryArray.from_arrays(indices, pa.array(["a", None, "c"])).slice(1)
    np.testing.assert_array_equal(keys_of(array), keys_of(pa.array(array.to_pylist())))
