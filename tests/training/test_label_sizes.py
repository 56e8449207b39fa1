"""Losses whose gradients are signs still learn the scale of each category."""

import numpy as np
import pytest
from sklearn.metrics import mean_pinball_loss

import dboost
from benchmarks.data.demand import TARGET, Demand
from dboost.model.document import to_document
from dboost.training.reducer import booster

BRIEF = {"n_estimators": 25, "learning_rate": 0.3}


@pytest.fixture(scope="module")
def sales():
    table = Demand(products=300, spread=2, selling=(6, 2)).draw(30_000, seed=0)
    return table[:15_000], table[15_000:]


def meanings(model):
    return {getattr(encoding, "meaning", None) for encoding in model.ensemble.encodings}


@pytest.mark.parametrize(
    ("level", "options"),
    [(0.9, {"quantile": 0.9}), (0.5, {"objective": "absolute_error"}), (0.5, {"objective": "huber"})],
)
def test_a_model_beats_each_products_own_quantile(sales, level, options):
    train, test = sales
    own = train.groupby("product", observed=False)[TARGET].quantile(level).to_numpy()
    plain = mean_pinball_loss(test[TARGET], own[test["product"].cat.codes], alpha=level)
    model = dboost.train(train, TARGET, **options, **BRIEF)
    assert mean_pinball_loss(test[TARGET], model.predict(test), alpha=level) < plain


def test_one_wrong_label_does_not_hide_the_sizes(sales):
    spoilt = sales[0].assign(**{TARGET: np.append(1e9, sales[0][TARGET][1:])})
    assert "size 0" in meanings(dboost.train(spoilt, TARGET, quantile=0.9, n_estimators=1))


def test_the_unit_of_the_labels_does_not_matter(sales):
    train, test = sales
    one, other = (
        dboost.train(train.assign(**{TARGET: train[TARGET] * x}), TARGET, quantile=0.9, n_estimators=3)
        for x in (1, 4096)
    )
    np.testing.assert_array_equal(4096 * one.predict(test), other.predict(test))


def test_even_labels_keep_their_plain_trees(table, monkeypatch):
    options = {"features": ["level", "colour"], "objective": "absolute_error", "n_estimators": 3}
    found = dboost.train(table, "amount", **options)
    monkeypatch.setattr(booster, "measure_label_sizes", lambda *_: None)
    assert found.history == dboost.train(table, "amount", **options).history


def test_extreme_levels_get_larger_leaves(sales):
    def least(rows, **options):
        return dboost.train(sales[0][:rows], TARGET, n_estimators=1, **options).parameters["min_samples_leaf"]

    assert [least(3000, quantile=x) for x in (0.9, 0.99, [0.01, 0.5])] == [3, 30, 30]
    assert [least(640, quantile=0.99), least(640, quantile=0.99, min_samples_leaf=2)] == [10, 2]


def test_one_model_on_a_cluster_and_from_a_checkpoint(sales, two_workers, tmp_path):
    options = {"target": TARGET, "quantile": [0.5, 0.9], "n_estimators": 4, "valid": 0.1}
    whole = dboost.train(sales[0], **options)
    dboost.train(sales[0], **options, checkpoint=tmp_path, callbacks=[lambda state: state.round == 2])
    resumed = dboost.train(sales[0], **options, checkpoint=tmp_path, client=two_workers)
    assert "size 0" in meanings(whole)
    assert to_document(resumed.ensemble)["rounds"] == to_document(whole.ensemble)["rounds"]
