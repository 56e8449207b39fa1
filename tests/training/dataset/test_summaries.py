"""The first pass finds the same, however its threads divide the table."""

from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dboost.model.ensemble import Target
from dboost.params import RuntimeParams
from dboost.runtime.local import LocalRunner
from dboost.storage.sources import open_source
from dboost.training.dataset import summaries
from dboost.training.protocol.partition import TRAIN, Partition


@pytest.mark.parametrize("share", [0.3, 1.0])
def test_threads_that_divide_the_columns_agree_with_one(tmp_path, share, monkeypatch):
    random, rows = np.random.default_rng(0), 6000
    columns = {f"c{index}": random.integers(0, 5, rows).astype(str) for index in range(24)}
    columns |= {f"f{index}": random.random(rows, np.float32) for index in range(24)}
    columns |= {f"i{index}": random.integers(0, 2 + index, rows) for index in range(24)}
    sides = {"y": random.random(rows), "w": random.integers(0, 3, rows), "more": random.random(rows)}
    pq.write_table(pa.table(columns | sides), tmp_path / "a.parquet", row_group_size=2500)
    kinds = {name: name[0] == "c" for name in columns}
    spec = summaries.SummarySpec(Target("y", weight="w"), kinds, share, ("more", "i3"))
    joined, join = [], summaries._side_by_side
    monkeypatch.setattr(
        summaries, "_side_by_side", lambda parts, spec: joined.append(len(parts)) or join(parts, spec)
    )

    def summarise(threads):
        with closing(LocalRunner(RuntimeParams(n_threads=threads))) as runner:
            runner.place(Partition(TRAIN, open_source(tmp_path)))
            summary = runner.ask(summaries.Summarise(TRAIN, spec))
            assert runner.rows_read() == summary.labels.rows == rows
        sample = [np.concatenate(field, axis=-1) for field in zip(*summary.samples, strict=True)]
        categories = [(name, found.keys) for name, found in summary.categories.items()]
        return summary.checksums, summary.numbers.distinct.keys, categories, sample

    np.testing.assert_equal(summarise(3), summarise(1))
    assert joined == [3]
