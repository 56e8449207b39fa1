"""A fit that is cut short and resumed gives the file of one that is not."""

import errno
import json
import os
import signal

import numpy as np
import pyarrow as pa
import pytest

import dboost
from dboost.storage.sealed import digest_of
from faults.cluster import fork
from tests.disturbing import at_round, fit, text_of
from tests.settings import PLAIN
from tests.tables import FEATURES, features_and
from tests.training.driver.test_penalties import Scaled

STOPPING = {"n_estimators": 200, "learning_rate": 0.9, "early_stopping_rounds": 6, "eval_metric": "log_loss"}
JOBS = {
    "plain": {},
    "rebin_every": {"rebin_every": 2, "max_bins": 16},
    "rebin_every, at a rebinning": {"rebin_every": 5, "max_bins": 16},
    "statistics": {"target": "grade", "categorical": "moment", "subsample": 0.7},
    "gradient sampling": {"sampling": "gradient", "subsample": 0.3},
    "forest": {"boosting": "forest", "sampling": "bootstrap"},
    "quantile": {"target": "amount", "quantile": [0.2, 0.8]},
    "ranking": {"target": "steps", "features": FEATURES[:3], "objective": "lambdarank", "group": "moment"},
}


def interrupt():
    raise KeyboardInterrupt


def cut_short(data, rounds, **keywords):
    with pytest.raises(KeyboardInterrupt):
        fit(data, callbacks=[at_round(rounds, interrupt)], **keywords)


def resume(data, **keywords):
    """The model's text, and the rounds that were trained."""
    rounds = []
    return text_of(fit(data, callbacks=[lambda state: rounds.append(state.round)], **keywords)), rounds


@pytest.mark.parametrize(
    ("job", "continuing"),
    [*((job, False) for job in JOBS), *((job, True) for job in JOBS if job != "forest")],
)
def test_resuming_gives_the_same_file(job, continuing, table, tmp_path):
    keywords = JOBS[job] | ({"init_model": fit(table, **JOBS[job], n_estimators=3)} if continuing else {})
    expected = text_of(fit(table, **keywords))
    cut_short(table, 2, checkpoint=tmp_path, **keywords)
    cut_short(table, 5, checkpoint=tmp_path, **keywords)
    assert resume(table, checkpoint=tmp_path, **keywords) == (expected, [6, 7, 8])
    assert resume(table, checkpoint=tmp_path, **keywords) == (expected, [])


def fit_and_die(data, number, keywords):
    fit(data, callbacks=[at_round(number, lambda: os.kill(os.getpid(), signal.SIGKILL))], **keywords)


def test_a_killed_client_resumes_on_another_cluster_and_stops_early(cluster, table, tmp_path):
    expected = fit(table, **STOPPING)
    last = len(expected.history["valid"]["log_loss"])
    assert last == expected.best_iteration + 6
    keywords = STOPPING | {"checkpoint": tmp_path, "checkpoint_every": 2, "client": cluster.scheduler.address}
    saved = (last - 3) // 2 * 2  # After the best round, so patience must be resumed too.
    (caller := fork(fit_and_die, table, saved + 1, keywords)).join()
    assert caller.exitcode == -signal.SIGKILL
    cluster.resize(3)
    assert resume(table, **keywords) == (text_of(expected), list(range(saved + 1, last + 1)))
    assert resume(table, **keywords) == (text_of(expected), [])


def test_a_checkpoint_at_a_url(table, models, tmp_path):
    cut_short(table, 5, checkpoint=(url := f"memory://{tmp_path.name}/job"))
    assert resume(table, checkpoint=url) == (text_of(models["flag"]), [6, 7, 8])


@pytest.mark.parametrize("dataset", ["train", "valid"])
def test_a_checkpoint_that_lacks_scores_is_refused_even_with_a_fresh_digest(dataset, table, tmp_path):
    cut_short(table, 2, checkpoint=tmp_path, **STOPPING)
    document = json.loads((file := tmp_path / "checkpoint.json").read_text())
    del document["content"]["model"]["history"][dataset]
    file.write_text(json.dumps(document | {"sha256": digest_of(document["content"])}))
    with pytest.raises(dboost.ModelError, match="lacks scores"):
        fit(table, checkpoint=tmp_path, **STOPPING)


def test_cv_resumes_in_the_fold_where_it_stopped(table, tmp_path):
    keywords, rounds = features_and("flag") | PLAIN | {"folds": 3}, []

    def stop_in_the_second_fold(state):
        rounds.append(state.round)
        if len(rounds) == 11:
            interrupt()

    watched = keywords | {"checkpoint": tmp_path, "callbacks": [stop_in_the_second_fold]}
    with pytest.raises(KeyboardInterrupt):
        dboost.cv(table, **watched)
    found, expected = dboost.cv(table, **watched), dboost.cv(table, **keywords)
    assert list(map(text_of, found.models)) == list(map(text_of, expected.models))
    assert rounds == [*range(1, 9)] * 3


def with_one_change(table, column):
    values = table[column].to_pylist()
    values[-1] = next(value for value in values if value != values[-1])
    return table.set_column(table.column_names.index(column), column, pa.array(values, table[column].type))


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda table: {"learning_rate": 0.2}, "learning_rate was 0.3 and is now 0.2"),
        (lambda table: {"max_bins": 64}, "max_bins was 256"),
        (lambda table: {"features": FEATURES[1:]}, "'level' of the training data"),
        (lambda table: {"data": table[1:]}, "number of rows in the training data was 6000"),
        (lambda table: {"data": table[::-1]}, "of the training data differs"),
        (lambda table: {"data": with_one_change(table, "noise")}, "'noise' of the training data"),
        (lambda table: {"data": with_one_change(table, "colour")}, "'colour' of the training data"),
        (lambda table: {"data": with_one_change(table, "flag")}, "'flag' of the training data"),
        (lambda table: {"data": with_one_change(table, "weight")}, "'weight' of the training data"),
        (lambda table: {"valid": with_one_change(table, "level")}, "'level' of the 'valid' data"),
        (lambda table: {"init_model": fit(table)}, "init_model"),
    ],
)
def test_another_job_is_refused_by_name(change, named, table, tmp_path):
    keywords = {"data": table, "valid": table, "weight": "weight", "checkpoint": tmp_path}
    cut_short(rounds=2, **keywords)
    before = (tmp_path / "checkpoint.json").read_bytes()
    with pytest.raises(dboost.ParameterError, match=named):
        fit(**keywords | change(table))
    assert (tmp_path / "checkpoint.json").read_bytes() == before


def test_what_the_call_leaves_out_comes_from_the_checkpoint(table, tmp_path):
    cut_short(table, 5, checkpoint=tmp_path, max_bins=16)
    resumed = dboost.train(table, **features_and("flag"), valid=0.2, checkpoint=tmp_path)
    assert text_of(resumed) == text_of(fit(table, max_bins=16))


def closing_over(cost):
    class Costly(dboost.Objective):
        def differentiate(self, rows, out):
            error = rows.scores[0] - rows.labels
            out.losses[:], out.gradients[0], out.hessians[0] = error**2, cost * error, cost

    return Costly()


@pytest.mark.parametrize("make", [Scaled, lambda cost: Scaled(np.array([cost])), closing_over])
def test_an_objective_with_other_settings_is_another_job(make, table, tmp_path):
    keywords = {"target": "amount", "checkpoint": tmp_path}
    cut_short(table, 6, objective=make(2.0), **keywords)
    with pytest.raises(dboost.ParameterError, match="configuration of your objective"):
        fit(table, objective=make(3.0), **keywords)
    assert resume(table, objective=make(2.0), **keywords)[1] == [7, 8]


def test_a_full_disk_does_not_cost_the_fit(table, models, tmp_path, monkeypatch, caplog):
    def no_space(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    fill = at_round(3, lambda: monkeypatch.setattr(os, "fsync", no_space))
    model = fit(table, checkpoint=tmp_path, checkpoint_every=1, callbacks=[fill])
    assert text_of(model) == text_of(models["flag"])
    assert caplog.text.count("checkpoint is out of date") == 1
    monkeypatch.undo()
    assert resume(table, checkpoint=tmp_path) == (text_of(model), [4, 5, 6, 7, 8])
