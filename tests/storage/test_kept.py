"""Prepared data that is kept is reused while it is fresh, and never when it is not."""

from dataclasses import make_dataclass

import numpy as np
import pyarrow as pa
import pytest

import dboost
from dboost.kinds import SWITCH
from dboost.params import ColumnParams, parameter
from dboost.storage.kept import KeptFolder
from dboost.storage.outputs.files import output_location
from dboost.storage.sources import open_source
from dboost.training.dataset.summaries import Summarise
from tests.files import write_parquet
from tests.settings import SAMPLED
from tests.tables import FEATURES

COLUMNS = {"target": "grade", "features": FEATURES, "weight": "weight"}
LEARNING = {name: value for name, value in SAMPLED.items() if name != "max_bins"} | {"rebin_every": 2}


def scores(path, table, **parameters):
    with dboost.prepare(path, **COLUMNS | parameters) as prepared:
        return dboost.train(prepared, **LEARNING).predict_raw(table)


def test_bins_that_a_cluster_kept_are_reused_here(table, two_workers, tmp_path, monkeypatch):
    path, keep = write_parquet(table, tmp_path / "t.parquet"), tmp_path / "kept"
    expected = scores(path, table)
    np.testing.assert_array_equal(scores(path, table, keep=keep, client=two_workers), expected)
    with monkeypatch.context() as patch:
        patch.delattr(Summarise, "answer")
        prepared = dboost.prepare(path, keep=keep, **COLUMNS)
    with prepared:
        np.testing.assert_array_equal(dboost.train(prepared, **LEARNING).predict_raw(table), expected)


@pytest.mark.parametrize("change", ["source", "parameter", "bins", "manifest"])
def test_what_is_stale_or_damaged_is_made_again(change, table, tmp_path):
    path, keep = write_parquet(table, tmp_path / "t.parquet"), tmp_path / "kept"
    scores(path, table, keep=keep)
    parameters = {"max_bins": 16} if change == "parameter" else {}
    if change == "source":
        write_parquet(table.take(pa.array(np.arange(len(table))[::-1])), path)
    elif change != "parameter":
        file = next(keep.glob("bins-*" if change == "bins" else "*.json"))
        content = bytearray(file.read_bytes())
        content[len(content) // 2] ^= 1
        file.write_bytes(content)
    np.testing.assert_array_equal(
        scores(path, table, keep=keep, **parameters), scores(path, table, **parameters)
    )


def test_a_later_parameter_counts_only_where_it_is_set(table, tmp_path):
    path, keep = write_parquet(table, tmp_path / "t.parquet"), tmp_path / "kept"
    dboost.prepare(path, keep=keep, **COLUMNS).close()
    added = [("novelty", bool, parameter(True, SWITCH, "A parameter of a later release."))]
    later = make_dataclass("Later", added, bases=(ColumnParams,), frozen=True, kw_only=True)
    folder, source = output_location(keep, None), open_source(path)
    assert KeptFolder(folder, source, later(**COLUMNS), None).findings
    assert not KeptFolder(folder, source, later(**COLUMNS, novelty=False), None).findings


def test_other_data_is_not_replaced_and_a_table_in_memory_is_refused(table, tmp_path):
    path = write_parquet(table, tmp_path / "t.parquet")
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "notes.txt").write_text("mine")
    with pytest.raises(dboost.StorageError, match="other data"):
        dboost.prepare(path, keep=tmp_path / "mine", **COLUMNS)
    with pytest.raises(dboost.ParameterError, match="keep needs"):
        dboost.prepare(table, keep=tmp_path / "kept", **COLUMNS)
