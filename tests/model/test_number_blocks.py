"""Blocks of number columns, and the bins that are made of them."""

import numpy as np
import pyarrow as pa

from dboost.kernels.prediction import LARGEST
from dboost.learning.scratch import Scratch
from dboost.model.encodings import Numbers
from dboost.model.number_blocks import NumberBlocks
from dboost.training.dataset.converters import Bins, NumberedBatch
from dboost.training.protocol.bin_layout import BinnedFeature


def read(blocks, batch):
    matrix = np.full((batch.num_columns, batch.num_rows), -1.0)
    for columns, rows, block in blocks.of(batch):
        matrix[columns, rows] = block
    return matrix


def test_every_type_keeps_its_values_beside_the_others():
    columns = {
        "int8": pa.array([9, -128, None], pa.int8()),
        "int32": pa.array([9, 2**24 + 1, None], pa.int32()),
        "int64": pa.array([9, -(2**62), None]),
        "uint64": pa.array([9, 2**63, None], pa.uint64()),
        "float32": pa.array([9, 0.5, None], pa.float32()),
        "bool": pa.array([False, True, None]),
        "seconds": pa.array([9, 2000, None], pa.timestamp("s")),
        "milliseconds": pa.array([9, 2000, None], pa.timestamp("ms")),
        "coded": pa.array([9, 0.1, None]).dictionary_encode(),
        "null": pa.nulls(3),
    }
    blocks, batch = NumberBlocks(dict(enumerate(columns))), pa.record_batch(columns).slice(1)
    expected = [[x, np.nan] for x in (-128, 2**24 + 1, -(2.0**62), 2.0**63, 0.5, 1, 2000, 2, 0.1, np.nan)]
    np.testing.assert_array_equal(read(blocks, batch), expected)
    np.testing.assert_array_equal(read(blocks, batch.select(list(columns)[::-1])), expected)


def test_a_batch_of_many_blocks_is_read_whole():
    matrix = np.random.default_rng(0).normal(size=(70, 9000))
    names = [f"x{index}" for index in range(len(matrix))]
    batch = pa.record_batch(list(matrix), names)
    np.testing.assert_array_equal(read(NumberBlocks(dict(enumerate(names))), batch), matrix)


def test_a_long_column_has_nan_for_its_nulls():
    values = np.arange(20_000, dtype=np.float32)
    batch = pa.record_batch({"x": pa.array(values, mask=values % 3 == 0)})
    expected = np.where(values % 3 == 0, np.nan, values)
    np.testing.assert_array_equal(read(NumberBlocks({0: "x"}), batch), [expected])


def test_float32_values_get_the_bins_of_their_exact_values():
    values = np.array([-np.inf, -3e38, 0, 1e-45, 0.1, 0.7, 1, 3e38, np.inf, np.nan], np.float32)
    thresholds = np.array([-LARGEST, -1e-300, 1e-300, 0.1, 0.7, np.nextafter(1, 0), 1, 1e300])
    bins = Bins([BinnedFeature(Numbers(("x",)), thresholds)])
    records = np.zeros(len(values), bins.fields)
    bins.convert(NumberedBatch(None, range(len(values)), pa.record_batch({"x": values})), records, Scratch())
    expected = 1 + np.searchsorted(thresholds, values[:-1].astype(np.float64))
    assert records["bins"][:, 0].tolist() == [*expected, 0]
