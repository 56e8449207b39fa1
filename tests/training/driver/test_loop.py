"""Validation sets, early stopping and callbacks."""

import itertools
import os
import time

import numpy as np
import pytest
from sklearn import metrics

import dboost
from dboost.runtime import workspace
from dboost.storage import disks
from dboost.training.protocol.resources import Budget
from tests.files import write_parquet
from tests.settings import PLAIN
from tests.spilling import spilled_bytes
from tests.tables import features_and, mixed_table

OVERFITTING = PLAIN | {"n_estimators": 200, "learning_rate": 0.6, "max_depth": 6}


@pytest.fixture(params=["in process", "on a cluster"])
def client(request):
    return request.getfixturevalue("two_workers") if request.param == "on a cluster" else None


@pytest.fixture
def path(table, tmp_path):
    return write_parquet(table, tmp_path / "table.parquet", row_group_size=1000)


def test_each_validation_set_is_scored_each_round_and_never_learnt_from(table):
    sets = {"near": mixed_table(900, seed=1), "far": mixed_table(300, seed=2)}
    model = dboost.train(table, **features_and("amount"), valid=sets, **PLAIN)
    for name, data in {"train": table, **sets}.items():
        labels = data["amount"].to_numpy()
        expected = [metrics.root_mean_squared_error(labels, stage) for stage in model.staged_predict(data)]
        assert model.history[name]["rmse"] == pytest.approx(expected, abs=1e-6)
    alone = dboost.train(table, **features_and("amount"), **PLAIN)
    np.testing.assert_array_equal(model.predict(table), alone.predict(table))


def test_held_out_rows_are_not_learnt_from(table):
    settings = OVERFITTING | {"n_estimators": 40, "max_depth": 10}
    history = dboost.train(table, "noise", features=["level", "amount"], valid=0.3, **settings).history
    assert history["train"]["rmse"][-1] < 0.7
    assert history["valid"]["rmse"][-1] > 1.0


@pytest.mark.parametrize(("metric", "best_of"), [("log_loss", np.argmin), ("auc", np.argmax)])
def test_early_stopping_keeps_the_best_round(metric, best_of, table):
    valid = mixed_table(1000, seed=1)
    watching = {"valid": valid, "eval_metric": [metric, "accuracy"], "early_stopping_rounds": 4}
    model = dboost.train(table, **features_and("flag"), **watching, **OVERFITTING)
    scores = model.history["valid"][metric]
    assert model.best_iteration == best_of(scores) + 1 == len(scores) - 4
    shorter = dboost.train(
        table, **features_and("flag"), **OVERFITTING | {"n_estimators": model.best_iteration}
    )
    np.testing.assert_array_equal(model.predict_raw(valid), shorter.predict_raw(valid))


def test_a_validation_label_that_training_lacks_is_refused(table):
    with pytest.raises(dboost.DataError, match="'top'"):
        dboost.train(table.filter(table["amount"].to_numpy() < 1), **features_and("grade"), valid=table)


def test_callbacks_see_each_round_and_can_stop(path, client):
    seen = []
    callbacks = [lambda state: state.round == 3, lambda state: seen.append((state.round, state.metrics))]
    model = dboost.train(
        path, **features_and("amount"), valid=0.2, callbacks=callbacks, client=client, **PLAIN
    )
    assert [number for number, _ in seen] == [1, 2, 3]
    assert [scores["valid"]["rmse"] for _, scores in seen] == model.history["valid"]["rmse"]
    assert model.best_iteration == 3


def test_a_failing_callback_reaches_the_caller_and_leaves_nothing_behind(path, client, tmp_path):
    def fail(state):
        assert spilled_bytes(cache, client) > 0
        raise ZeroDivisionError("from the callback")

    (cache := tmp_path / "cache").mkdir()
    parameters = features_and("flag") | PLAIN | {"client": client, "memory_limit": "1MiB", "cache_dir": cache}
    with pytest.raises(ZeroDivisionError, match="from the callback"):
        dboost.train(path, callbacks=[fail], **parameters)
    assert spilled_bytes(cache, client) == 0
    assert dboost.train(path, **parameters).best_iteration == PLAIN["n_estimators"]


def test_a_bad_label_is_reported_with_its_file(path, client):
    with pytest.raises(dboost.DataError, match=r"'gappy'.*table\.parquet"):
        dboost.train(path, "gappy", client=client)


def test_a_job_that_waits_on_its_disk_says_so_once(table, monkeypatch, caplog):
    def fit():
        dboost.train(table, **features_and("amount"), **PLAIN | {"n_estimators": 12}, n_threads=1)
        return caplog.text.count("resample_every")

    assert fit() == 0
    read = os.preadv
    monkeypatch.setattr(workspace, "plan_budget", lambda *_: Budget(2**25, pinned=0))
    monkeypatch.setattr(os, "preadv", lambda *arguments: time.sleep(0.01) or read(*arguments))
    monkeypatch.setattr(disks, "_SECONDS_WATCHED", 0.2)
    blocks = itertools.count()
    monkeypatch.setattr(disks, "_disk_reads", lambda: next(blocks))
    assert fit() == 1


@pytest.mark.parametrize("form", ["same", "equal", "path"])
def test_early_stopping_skips_the_training_data(form, table, path):
    data, again = {"same": (table, table), "equal": (table, table.to_pandas()), "path": (path, path)}[form]
    settings, valid = (
        features_and("flag") | OVERFITTING | {"early_stopping_rounds": 2},
        mixed_table(500, seed=1),
    )
    model = dboost.train(data, valid={"seen": again, "new": valid}, **settings)
    scores = model.history["new"]["log_loss"]
    assert model.best_iteration == np.argmin(scores) + 1 == len(scores) - 2
    with pytest.raises(dboost.ParameterError, match="'valid' is the training data"):
        dboost.train(data, valid=again, **settings)


def test_the_same_labels_with_other_features_are_not_the_training_data(table):
    other = table.to_pandas().assign(level=0.0)
    model = dboost.train(table, **features_and("amount"), valid=other, early_stopping_rounds=2, **PLAIN)
    assert model.best_iteration == np.argmin(model.history["valid"]["rmse"]) + 1
