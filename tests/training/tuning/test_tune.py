"""`tune`. Most tests fix the rate or the rounds, which keeps their fits short."""

import itertools
import json
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from click.testing import CliRunner

import dboost
from dboost.api import tuning
from dboost.cli.commands import commands
from dboost.training.driver import loop
from dboost.training.tuning import final, fitter, search, splits
from dboost.training.tuning.space import Space
from tests.disturbing import text_of
from tests.files import write_parquet
from tests.tables import features_and, mixed_table

TRAIN, VALID = mixed_table(800), mixed_table(300, seed=1)
BRIEF = {"n_estimators": 3, "learning_rate": 0.5}


@pytest.fixture(autouse=True)
def _few_splits(monkeypatch):
    monkeypatch.setattr(splits, "_ENOUGH_ROWS", 400)


def fake_clock(monkeypatch, monotonic):
    for module in (tuning, loop, final, fitter, search):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=monotonic))


@pytest.mark.parametrize(
    ("valid", "given"),
    [
        (VALID, {"learning_rate": 0.5, "max_depth": 2}),
        (None, {"learning_rate": 0.5, "eval_metric": "auc", "early_stopping_rounds": 2}),
        (0.2, {"learning_rate": 0.5, "early_stopping_rounds": 2, "min_delta": 0.01, "time": "moment"}),
        ({"all": TRAIN, "other": VALID}, {"n_estimators": 4}),
        (None, {"boosting": "forest", "n_estimators": 2}),
    ],
)
def test_the_parameters_make_the_model_again(valid, given):
    found = dboost.tune(TRAIN, **features_and("flag"), valid=valid, trials=2, **given)
    assert text_of(dboost.train(TRAIN, "flag", valid=valid, **found.parameters)) == text_of(found.model)
    assert len(found.trials) == 2
    assert not any(trial.parameters.keys() & given.keys() for trial in found.trials)
    assert all(found.model.parameters.get(name, x) == x for name, x in given.items())


def test_trials_give_one_result_whatever_the_runner_and_the_clock(two_workers, monkeypatch):
    fixed = {"max_depth": 2, "subsample": 1.0, "min_samples_leaf": 1, "colsample_bytree": 1.0, **BRIEF}
    settings = features_and("amount") | fixed | {"trials": 8, "valid": VALID}
    there = dboost.tune(TRAIN, client=two_workers, **settings)
    fake_clock(monkeypatch, itertools.count(step=1000).__next__)
    here = dboost.tune(TRAIN, **settings)
    assert (here.trials, here.parameters) == (there.trials, there.parameters)
    assert text_of(here.model) == text_of(there.model)
    assert here.trials[0].parameters == {}
    assert {trial.status for trial in here.trials} == {"complete", "pruned"}


@pytest.mark.parametrize(("seconds", "valid"), [(1, None), (150, VALID), (500, None)])
def test_the_search_and_its_final_fit_end_in_time(seconds, valid, monkeypatch):
    """Each look at the clock takes a second, and so does each round."""
    fake_clock(monkeypatch, (clock := itertools.count()).__next__)
    found = dboost.tune(TRAIN, **features_and("amount"), valid=valid, time_limit=seconds, max_depth=2)
    assert next(clock) <= max(seconds, 30)
    assert text_of(dboost.train(TRAIN, "amount", valid=valid, **found.parameters)) == text_of(found.model)


def test_a_clear_gain_is_taken():
    """The label is the parity of three bits, which trees learn only if they may use all three."""
    bits = np.random.default_rng(0).random((6, 1500)) < 0.3
    table = pa.table({f"x{n}": x for n, x in enumerate(bits)} | {"y": bits[:3].sum(axis=0) % 2 * 1.0})
    given = {
        "objective": "squared_error",
        "max_depth": 3,
        "reg_lambda": 1.0,
        "min_child_weight": 0.1,
        **BRIEF,
    }
    found = dboost.tune(table[:1000], "y", trials=3, **given)
    tuned, plain = (
        dboost.evaluate(x, table[1000:])["rmse"]
        for x in (found.model, dboost.train(table[:1000], "y", **given))
    )
    assert tuned < 0.8 * plain


def test_a_gain_on_a_few_validation_rows_is_not_taken(monkeypatch):
    monkeypatch.setattr(splits, "_ENOUGH_ROWS", 500)
    given = {"features": ["level", "gappy"], "n_estimators": 3, "learning_rate": 0.02, "max_depth": 2}
    found = dboost.tune(TRAIN, "noise", valid=VALID[:20], trials=8, **given)
    assert min(trial.scores["valid"] for trial in found.trials) < found.trials[0].scores["valid"]
    assert found.parameters == given


@pytest.mark.parametrize("columns", [{}, {"time": "id"}, {"group": "steps"}])
def test_no_fit_learns_from_the_share_that_is_held_out(columns):
    """A metric notes which rows are held out. Changing their labels must then change no fold's score."""

    class Witness:
        name, higher_is_better = "witness", False

        def partial(self, rows):
            return rows.labels.tolist()

        def finish(self, total):
            held.extend(total)
            return 0.0

    held, given = [], features_and("amount") | columns | BRIEF | {"valid": 0.2}
    dboost.train(TRAIN, eval_metric=Witness(), **given)
    labels = TRAIN["amount"].to_numpy()
    changed = TRAIN.drop(["amount"]).append_column("amount", pa.array(labels + np.isin(labels, held)))
    first, second = (dboost.tune(table, trials=1, **given).trials[0].scores for table in (TRAIN, changed))
    assert first.pop("valid") != second.pop("valid")
    assert first == second != {}


def test_several_targets_are_tuned_together():
    found = dboost.tune(TRAIN, ["amount", "noise"], features=["level", "steps"], trials=2, **BRIEF)
    assert [trial.status != "failed" for trial in found.trials] == [True, True]
    assert text_of(dboost.train(TRAIN, ["amount", "noise"], **found.parameters)) == text_of(found.model)


def test_a_large_table_is_sampled_first(monkeypatch):
    monkeypatch.setattr(splits, "LARGE_SEARCH_ROWS", 500)
    monkeypatch.setattr(splits, "_SAMPLE_ROWS", 300)
    with dboost.prepare(TRAIN, **features_and("grade")) as data:
        found = dboost.tune(data, trials=2, **BRIEF)
        assert text_of(dboost.train(data, **found.parameters)) == text_of(found.model)
    assert list(found.trials[0].scores) == ["sample", "holdout"]
    assert found.trials[0].score == pytest.approx(found.trials[0].scores["holdout"])
    assert found.trials[1].parameters == {"vector_leaves": False}


def test_a_search_continues_a_model_and_resumes_from_its_checkpoints(tmp_path, monkeypatch):
    initial = dboost.train(TRAIN, **features_and("amount"), **BRIEF)
    given = {"init_model": initial, "valid": VALID, "trials": 2, "learning_rate": 0.5, "checkpoint": tmp_path}
    first = dboost.tune(TRAIN, **given)
    assert text_of(dboost.train(TRAIN, valid=VALID, **first.parameters)) == text_of(first.model)
    monkeypatch.delattr(loop.Reducer, "boost")
    second = dboost.tune(TRAIN, **given)
    assert (second.trials, text_of(second.model)) == (first.trials, text_of(first.model))


def test_the_command_saves_the_model_and_prints_its_parameters(tmp_path):
    path, out = write_parquet(TRAIN.select(["level", "flag"]), tmp_path / "t.parquet"), tmp_path / "m.json"
    flags = "--target=flag --trials=2 --n-estimators=3 --learning-rate=0.5 --learning-rate=0.2 --json"
    result = CliRunner().invoke(commands, ["tune", str(path), f"--out={out}", *flags.split()])
    parameters = json.loads(result.stdout)["parameters"]
    assert parameters["learning_rate"] == [0.5, 0.2]
    assert text_of(dboost.load(out)) == text_of(dboost.train(path, "flag", **parameters))


def test_rounds_beside_early_stopping_are_only_a_limit():
    keywords = {"n_estimators": 2000, "early_stopping_rounds": 3, "learning_rate": 0.5}
    found = dboost.tune(TRAIN, trials=1, **features_and("flag"), **keywords)
    assert found.model.best_iteration == found.parameters["n_estimators"] < 100


def test_the_watched_set_weighs_by_its_own_rows():
    """A tiny set that is only reported must not change how much the watched one counts."""
    given = features_and("amount") | BRIEF | {"trials": 2}
    alone = dboost.tune(TRAIN, valid=VALID, **given)
    among_others = dboost.tune(TRAIN, valid={"all": TRAIN, "watched": VALID, "tiny": VALID[:5]}, **given)
    assert among_others.trials == alone.trials


@pytest.mark.parametrize(("rows", "subsample"), [(800, 1.0), (40, 0.5)])
def test_a_trial_that_moves_subsample_keeps_the_other_defaults(rows, subsample):
    given = features_and("grade") | BRIEF
    defaults = dboost.train(TRAIN[:rows], **given)
    space = Space(defaults.ensemble, given)
    changes = space.keywords(space.moved(space.origin, {"subsample": 9 if subsample == 1 else -4}))
    tried = dboost.train(TRAIN[:rows], **given, **changes).parameters
    assert {name: x for name, x in tried.items() if x != defaults.parameters[name]} == {
        "subsample": subsample
    }
