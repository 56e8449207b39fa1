"""A slow source is read once if it fits in memory, and nothing else about the fit changes."""

import math

import pyarrow.parquet as pq
import pytest

import dboost
from dboost.runtime.workspace import Workspace
from dboost.storage.sources.parquet.reader import ParquetPiece
from dboost.training.worker import held_batches
from tests.disturbing import SPILLED, text_of
from tests.settings import PLAIN
from tests.tables import features_and


@pytest.mark.parametrize(
    "slow_from, options, passes",
    [(0, {}, 1), (0, {"valid": 0.2, "time": "id"}, 2), (0, SPILLED, 2), (math.inf, {}, 2)],
    ids=["slow", "more columns in the second pass", "no memory", "fast"],
)
def test_passes_over_the_source(slow_from, options, passes, table, tmp_path, monkeypatch):
    pq.write_table(table, path := tmp_path / "table.parquet", row_group_size=1000)
    settings = features_and("amount") | PLAIN | options | {"n_threads": 2}
    expected, rows, workspaces = dboost.train(table, **settings), [], []
    read, close = ParquetPiece.read, Workspace.close

    def counted(piece, paths, start, stop, limits):
        rows.append((stop - start) * (("level",) in paths))
        return read(piece, paths, start, stop, limits)

    monkeypatch.setattr(held_batches, "SLOW_SECONDS_A_BYTE", slow_from)
    monkeypatch.setattr(ParquetPiece, "read", counted)
    monkeypatch.setattr(Workspace, "close", lambda own: (workspaces.append(own), close(own)))
    assert text_of(dboost.train(path, **settings)) == text_of(expected)
    assert sum(rows) == passes * len(table)
    assert [workspace.pinned.used for workspace in workspaces] == [0]
