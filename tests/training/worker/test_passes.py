"""However a pass divides its work, and whichever of its paths it takes, the model is the same."""

from itertools import cycle
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dboost
from dboost.kernels.routing import Routing
from dboost.kernels.splitting import NODE
from dboost.learning.objectives.squared_error import SquaredError
from dboost.storage.pages import SpillingStore
from dboost.training.dataset.page_reader import PageReader
from dboost.training.protocol import bin_layout
from dboost.training.protocol.messages import RoundStart
from dboost.training.protocol.requests import Journal
from dboost.training.worker.backends.finishing import compiled_loss
from dboost.training.worker.requests import BeginFit, BuildHistograms, FinishRound
from tests.disturbing import SPILLED, text_of
from tests.settings import PLAIN


def table_of(rows, features):
    random = np.random.default_rng(features)
    values = random.normal(size=(features, rows)).astype(np.float32)
    labels = values[0] * values[-1] + random.normal(size=rows)
    weights = 2.0 ** random.integers(0, 2, rows) + 2.0**20 * (np.arange(rows) == 7)
    return pa.table({f"x{i}": column for i, column in enumerate(values)} | {"y": labels, "w": weights})


@pytest.mark.parametrize("weight", [None, "w"])
def test_threads_that_divide_a_wide_table_by_features_give_the_model_of_one(weight):
    table = table_of(3000, 70)
    one, several = (dboost.train(table, "y", weight=weight, **PLAIN, n_threads=x) for x in (1, 3))
    assert text_of(one) == text_of(several)


def test_trees_with_a_leaf_for_every_row_are_the_same_in_memory_and_on_disk():
    table, deep = (
        table_of(700, 3),
        {"max_depth": None, "n_estimators": 2, "learning_rate": 1, "reg_lambda": 0},
    )
    resident, spilled = (dboost.train(table, "y", exclude=["w"], **PLAIN | deep | x) for x in ({}, SPILLED))
    assert text_of(resident) == text_of(spilled)
    np.testing.assert_allclose(resident.predict(table), table["y"], atol=0.5)


def test_a_wide_page_whose_runs_outgrow_the_memory_is_still_filled(monkeypatch):
    table, deep = table_of(3000, 40), PLAIN | {"max_depth": 14, "n_estimators": 1, "n_threads": 2}
    expected, allocate = dboost.train(table, "y", **deep), SpillingStore.allocate

    def spill_long_runs(store, name, shape, dtype):
        if name == "runs" and shape[0] > 200:
            store._arena, store._limit = store._arena[:0], 0
        return allocate(store, name, shape, dtype)

    monkeypatch.setattr(SpillingStore, "allocate", spill_long_runs)
    assert text_of(dboost.train(table, "y", **deep)) == text_of(expected)


def test_a_subclass_that_changes_the_derivatives_does_not_run_its_parents_kernel():
    class Doubled(SquaredError):
        name = "doubled"

        def differentiate(self, rows, out):
            super().differentiate(rows, out)
            out.hessians[:] *= 2

    assert compiled_loss(SquaredError()) and not compiled_loss(Doubled())
    table, free = table_of(2000, 3), PLAIN | {"reg_lambda": 0, "min_child_weight": 0}
    doubled = dboost.train(table, "y", objective=Doubled(), **free)
    halved = dboost.train(table, "y", **free | {"learning_rate": free["learning_rate"] / 2})
    np.testing.assert_allclose(doubled.predict(table), halved.predict(table), atol=1e-6)


def test_the_journal_keeps_one_routing_however_many_passes_a_round_takes():
    journal = Journal(fit=[BeginFit(None)])
    journal.record(FinishRound(None, 0, RoundStart(1)))
    for nodes in range(1, 100, 2):
        journal.record(BuildHistograms(Routing.of(np.zeros(nodes, NODE)), None))
    started, routed = journal.round
    assert started.start.number == 1 and len(routed.routing.lefts) == 99


def test_rebinning_may_change_which_features_share_a_byte():
    table, keywords = table_of(4000, 9), {"max_bins": 16, "rebin_every": 1, "n_estimators": 6}
    pairs, alone = [[x, x + 1] for x in range(0, 10, 2)], [[x] for x in range(10)]
    with patch.object(bin_layout, "_bundle_features", side_effect=cycle([pairs, alone])) as bundle:
        model = dboost.train(table, "y", **keywords)
    assert bundle.call_count > 3
    assert text_of(model) == text_of(dboost.train(table, "y", **keywords))


def test_threads_that_bin_a_wide_file_by_columns_give_the_model_of_one(tmp_path):
    table = table_of(5000, 150)
    table = table.append_column("kind", pa.array([f"kind {row % 7}" for row in range(5000)]))
    pq.write_table(table, path := tmp_path / "wide.parquet", row_group_size=2500)
    with patch.object(PageReader, "_by_columns", autospec=True, side_effect=PageReader._by_columns) as spy:
        one, several = (dboost.train(path, "y", weight="w", **PLAIN, n_threads=x) for x in (1, 6))
    assert spy.call_count == 1 and text_of(one) == text_of(several)
