"""Trees grown on a compact sample that is drawn anew every few rounds."""

import logging

import numpy as np
import pyarrow as pa
import pytest

import dboost
from dboost.learning.sampling import plan_sample
from dboost.model.samples import samples_in
from dboost.params import TreeParams
from dboost.training.driver.defaults import defaults_for_shape
from faults.jobs import small_samples
from tests.disturbing import SPILLED, text_of
from tests.settings import PLAIN
from tests.tables import FEATURES, mixed_table

EXACT = PLAIN | {"target": "flag", "features": FEATURES, "n_estimators": 20, "valid": 0.2}
SAMPLED = EXACT | {"sampling": "gradient", "subsample": 0.2, "resample_every": 5}


@pytest.fixture(scope="module")
def rows():
    return mixed_table(60_000)


def test_a_sample_of_every_row_gives_the_exact_model(rows):
    exact, sampled = (dboost.train(rows, **EXACT, resample_every=every) for every in (None, 3))
    np.testing.assert_array_equal(sampled.predict_raw(rows), exact.predict_raw(rows))
    assert sampled.history == exact.history


def test_the_loss_is_near_the_exact_one_from_a_fraction_of_the_rows(rows):
    exact, sampled = dboost.train(rows, **EXACT), dboost.train(rows, **SAMPLED)
    for dataset in ("train", "valid"):
        assert sampled.history[dataset]["log_loss"][-1] == pytest.approx(
            exact.history[dataset]["log_loss"][-1], 0.03
        )
    counts = [tree.nodes["count"][0] for tree in sampled.ensemble.trees]
    assert counts == pytest.approx([0.2 * 0.8 * len(rows)] * 20, rel=0.05)
    assert len(set(counts[:5])) == 1 < len(set(counts))


@pytest.mark.parametrize("stop", [5, 12])
def test_a_checkpoint_resumes_within_a_sample(stop, rows, tmp_path):
    dboost.train(rows, **SAMPLED, checkpoint=tmp_path, callbacks=lambda state: state.round == stop)
    resumed, whole = dboost.train(rows, **SAMPLED, checkpoint=tmp_path), dboost.train(rows, **SAMPLED)
    np.testing.assert_array_equal(resumed.predict_raw(rows), whole.predict_raw(rows))
    assert resumed.history == whole.history


def test_what_needs_every_row_is_refused(rows):
    with pytest.raises(dboost.ParameterError, match="resample_every"):
        dboost.train(rows, **SAMPLED, boosting="forest")


AUTO = EXACT | {"subsample": "auto", "n_estimators": 24, "max_depth": 4}
CASES = {
    "binary": {},
    "multiclass": {"target": "grade", "class_weight": "balanced"},
    "weighted": {"target": "amount", "weight": "weight", "monotone_constraints": {"level": 1}},
    "quantile": {"target": "amount", "quantile": [0.2, 0.7]},
    "ranking": {"target": "stars", "objective": "lambdarank", "group": "query"},
    "categories": {"features": [*FEATURES, "query"], "categorical": "query", "max_leaves": 9},
}


@pytest.fixture(scope="module")
def queries(rows):
    stars = np.digitize(rows["amount"].to_numpy(), [0, 1.5])
    return rows.append_column("stars", [stars]).append_column("query", [np.arange(len(rows)) % 3000])


@pytest.fixture
def small():
    with small_samples(rows_a_leaf=150):
        yield


@pytest.mark.parametrize(
    ("keywords", "rows", "sampled"),
    [
        ({}, 1_500_000, None),
        ({}, 20_000_000, 2**19),
        ({}, 10**10, 2**19),
        ({"max_depth": 2}, 20_000_000, 2**18),
        ({"max_depth": None, "max_leaves": 500}, 20_000_000, 500 * 2**13),
        ({"min_samples_leaf": 1000}, 20_000_000, 64 * 64_000),
        ({"max_depth": None}, 10**10, None),
        ({"subsample": 0.5}, 10**10, None),
        ({"boosting": "forest"}, 10**10, None),
        ({"rebin_every": 5}, 10**10, None),
    ],
)
def test_the_first_sample_follows_the_trees_size(keywords, rows, sampled):
    plan = plan_sample(TreeParams(**keywords), rows)
    assert (plan and round(plan.first_share * rows)) == sampled


@pytest.mark.parametrize(
    ("keywords", "share"), [({}, 0.8), ({"boosting": "forest"}, 1), ({"sampling": "bootstrap"}, 1)]
)
def test_a_small_table_gets_a_plain_share(keywords, share, rows):
    model = dboost.train(rows[:2000], **AUTO | keywords)
    assert (model.parameters["subsample"], model.sample_shares) == (share, {})
    assert "subsample" in model.ensemble.setup["derived"]


@pytest.mark.parametrize("case", CASES)
def test_an_automatic_sample_gives_one_model_that_learns(case, queries, small, three_unlike_workers):
    keywords = AUTO | CASES[case]
    model, exact = dboost.train(queries, **keywords), dboost.train(queries, **keywords | {"subsample": 1.0})
    assert model.parameters["subsample"] == "auto" and model.sample_shares[1] < 0.06
    for running in SPILLED, {"client": three_unlike_workers}:
        assert text_of(dboost.train(queries, **keywords, **running)) == text_of(model)
    for name, scores in exact.history["valid"].items():
        assert name == "auc" or model.history["valid"][name][-1] == pytest.approx(scores[-1], rel=0.1)


def test_a_sample_grows_as_its_gains_stop_carrying_over_and_says_so(rows, small, caplog):
    with caplog.at_level(logging.INFO, "dboost"):
        shares = dboost.train(
            rows, **AUTO | {"target": "amount", "n_estimators": 90, "valid": None}
        ).sample_shares
    assert list(shares.values()) == [0.04, 0.08, 0.16, 0.32, 1]
    assert "From round 1, trees grow on samples of 4.0% of the training rows." in caplog.messages
    assert f"From round {max(shares)}, trees grow on all rows." in caplog.messages


@pytest.mark.parametrize(("size", "tolerance"), [(60_000, 1e-9), (600_000, 0.004)])
def test_the_history_has_the_loss_of_all_rows_and_not_the_samples(size, tolerance, small):
    random = np.random.default_rng(0)
    x = random.normal(size=(3, size))
    table = pa.table({"a": x[0], "b": x[1], "y": x[0] + x[2]})
    model = dboost.train(table, "y", n_estimators=20, learning_rate=0.5, max_depth=5)
    exact = [np.sqrt(np.mean((stage - x[0] - x[2]) ** 2)) for stage in model.staged_predict(table)]
    assert model.sample_shares[1] < 0.1
    np.testing.assert_allclose(model.history["train"]["rmse"], exact, rtol=tolerance)


def test_every_row_of_a_rare_class_is_drawn(small):
    x = np.arange(100_000)
    model = dboost.train(
        pa.table({"x": x // 10 == 777, "y": x // 10 == 777}),
        "y",
        n_estimators=1,
        max_depth=1,
        min_child_weight=0,
    )
    assert model.sample_shares[1] < 0.01 and 10 in model.ensemble.trees[0].nodes["count"]


@pytest.mark.parametrize("case", ["binary", "ranking", "categories"])
def test_a_checkpoint_resumes_at_any_size_of_sample(case, queries, small, tmp_path):
    keywords = AUTO | CASES[case] | {"n_estimators": 45}
    whole = dboost.train(queries, **keywords)
    assert len(whole.sample_shares) > 2
    for stop in sorted({1, *(first + shift for first in whole.sample_shares for shift in (-1, 0))} - {0, 45}):
        dboost.train(queries, **keywords, checkpoint=tmp_path, callbacks=lambda state: state.round == stop)  # noqa: B023
    assert text_of(dboost.train(queries, **keywords, checkpoint=tmp_path)) == text_of(whole)


def test_folds_and_continued_fits_are_sampled(rows, small):
    keywords = {name: value for name, value in AUTO.items() if name != "valid"} | {"n_estimators": 4}
    first, _ = dboost.cv(rows, folds=2, **keywords).models
    assert 1 in first.sample_shares
    assert min(dboost.train(rows, init_model=first, n_estimators=4).sample_shares) == 5


@pytest.mark.parametrize("record", [[1, -1, None], [11, 0.5, None], [1, 0.5, -2.0], [1, "x", None], [1], 7])
def test_a_damaged_record_of_samples_is_an_error(record):
    with pytest.raises(dboost.ModelError, match="samples"):
        samples_in({"samples": [record]}, rounds=10)


def test_only_boosting_on_a_large_table_stops_sampling_columns():
    assert defaults_for_shape(2_000_000, 28, "gradient") == {"colsample_bynode": 1.0}
    assert defaults_for_shape(2_000_000, 28, "forest") == defaults_for_shape(1_999_999, 28, "gradient") == {}


@pytest.mark.parametrize(("learnt", "share"), [(30_000, 0.08), (40, 1)])
def test_a_sample_is_sized_by_the_rows_that_are_learnt_from(learnt, share, rows, small):
    table = rows.append_column("counts", [1.0 * (np.arange(len(rows)) < learnt)])
    model = dboost.train(table, **AUTO | {"valid": None, "n_estimators": 1}, weight="counts")
    assert model.sample_shares == {1: pytest.approx(share)}
    assert model.ensemble.trees[0].nodes["count"][0] == pytest.approx(share * learnt, rel=0.1)
