"""Survival models from end to end."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import stats

import dboost
from dboost.cli.commands import commands
from dboost.model.document import to_document
from tests.disturbing import SPILLED

ROLES = {"target": "days", "event": "seen"}
BRIEF = ROLES | {"n_estimators": 4, "max_depth": 3}
NOISES = {"normal": stats.norm, "logistic": stats.logistic, "extreme": stats.gumbel_l}


def draw(rows, noise=stats.norm, seed=0):
    """Return a table, and the times that censoring hides in it."""
    random = np.random.default_rng(seed)
    x, z, idle = random.normal(size=(3, rows))
    times = np.exp(5 + x + (z > 0) + 0.4 * noise.rvs(size=rows, random_state=random))
    ends = random.exponential(500, rows)
    return pd.DataFrame(
        {"x": x, "z": z, "idle": idle, "days": np.minimum(times, ends), "seen": times <= ends}
    ), times


@pytest.fixture(scope="module")
def patients():
    return draw(1500)[0]


@pytest.fixture(scope="module")
def model(patients):
    return dboost.train(patients, **BRIEF)


def trees(model):
    return to_document(model.ensemble)["rounds"], model.parameters["aft_scale"]


@pytest.mark.parametrize("name", NOISES)
def test_default_curves_are_calibrated_on_new_rows(name):
    fitted = dboost.train(draw(2500, NOISES[name])[0], **ROLES, aft_distribution=name)
    (table, times), grid = draw(5000, NOISES[name], seed=1), np.array([50.0, 150, 400])
    chances, outlasted = fitted.predict_survival(table, grid), times[:, None] > grid
    assert 0.39 < fitted.parameters["aft_scale"] < 0.52
    for low, high in [(0.02, 0.2), (0.2, 0.5), (0.5, 0.8), (0.8, 0.98)]:
        chosen = (low < chances) & (chances <= high)
        assert outlasted[chosen].mean() == pytest.approx(chances[chosen].mean(), abs=0.07)
    assert fitted.predict_survival(table[:1], fitted.predict(table[:1])) == pytest.approx(0.5)


def test_the_loss_is_the_likelihood_and_the_base_score_maximises_it(patients, tmp_path):
    dboost.train(patients, **BRIEF, valid=patients).save(tmp_path / "model.json")
    model = dboost.load(tmp_path / "model.json")

    def loss(medians):
        curves = stats.lognorm(model.parameters["aft_scale"], scale=medians)
        return -np.where(
            patients["seen"], curves.logpdf(patients["days"]), curves.logsf(patients["days"])
        ).mean()

    scores = dboost.evaluate(model, patients.rename(columns={"seen": "died"}), event="died")
    found = [scores["aft"], model.history["train"]["aft"][-1], model.history["valid"]["aft"][-1]]
    np.testing.assert_allclose(found, loss(model.predict(patients)))
    assert scores["concordance"] > 0.8
    below, best, above = map(loss, np.exp(model.ensemble.base_score + np.array([-1e-3, 0, 1e-3])))
    assert best < min(below, above)
    np.testing.assert_allclose(model.contributions(patients).sum(axis=1), np.log(model.predict(patients)))
    assert model.predict_survival(patients[:2], [0, np.inf]).tolist() == [[1, 0], [1, 0]]


@pytest.mark.parametrize(
    "options",
    [
        {"valid": 0.2, "eval_metric": ["concordance", "aft"], "early_stopping_rounds": 3},
        {"resample_every": 2, "sampling": "gradient", "subsample": 0.5, "memory_limit": "1MiB"},
        {"boosting": "forest"},
    ],
)
def test_one_model_on_a_cluster_on_disk_and_from_a_checkpoint(patients, two_workers, tmp_path, options):
    whole = dboost.train(patients, **BRIEF, **options)
    saving = BRIEF | options | {"checkpoint": tmp_path}
    dboost.train(patients, **saving, client=two_workers, callbacks=[lambda state: state.round == 2])
    for other in (dboost.train(patients, **saving), dboost.train(patients, **BRIEF | options | SPILLED)):
        assert trees(other) == trees(whole) and other.history == whole.history


def test_held_out_rows_do_not_inform_the_scale(patients):
    timed = patients.assign(day=np.arange(len(patients)))
    spoilt = timed.assign(days=np.where(timed["day"] > 1300, 1e-3, timed["days"]))
    one, other = (dboost.train(x, **BRIEF, time="day", exclude="day", valid=0.2) for x in (timed, spoilt))
    assert trees(one) == trees(other)


def test_every_way_in_gives_the_same_model(patients, model, tmp_path):
    patients.astype({"seen": int}).to_parquet(path := tmp_path / "data.parquet")
    for _ in range(2):
        with dboost.prepare(path, **ROLES, keep=tmp_path / "kept") as prepared:
            assert trees(dboost.train(prepared, n_estimators=4, max_depth=3)) == trees(model)
    flags = f"--target days --event seen --n-estimators 4 --max-depth 3 --out {tmp_path}/model.json"
    assert CliRunner().invoke(commands, f"train {path} {flags}").exit_code == 0
    assert trees(dboost.load(tmp_path / "model.json")) == trees(model)
    scored = CliRunner().invoke(commands, f"evaluate {tmp_path}/model.json {path} --event seen --json")
    X, y, event = patients[["x", "z", "idle"]], patients["days"], patients["seen"]
    estimator = dboost.DBoostRegressor(n_estimators=4, max_depth=3).fit(X, y, event=event)
    assert trees(estimator.model_) == trees(model)
    assert json.dumps(estimator.score(X, y, event=event)) in scored.stdout
    np.testing.assert_array_equal(estimator.predict_survival(X, [9]), model.predict_survival(X, [9]))
    assert [column.role for column in dboost.inspect(path, **ROLES).columns][-2:] == ["target", "event"]


def test_a_continued_fit_inherits_the_event_and_the_scale(patients, model):
    given = dboost.train(patients, **BRIEF | {"n_estimators": 8}, aft_scale=model.parameters["aft_scale"])
    assert trees(dboost.train(patients, init_model=model, n_estimators=4)) == trees(given)


def test_each_fold_keeps_its_own_scale_when_resumed(patients, tmp_path):
    first, again = (dboost.cv(patients, **BRIEF, folds=2, checkpoint=tmp_path) for _ in range(2))
    assert list(map(trees, first.models)) == list(map(trees, again.models))
    assert len({model.parameters["aft_scale"] for model in first.models}) == 2


def test_durations_count_in_seconds(patients, model):
    seconds = patients.assign(days=np.ceil(patients["days"]) * 86_400)
    durations = seconds.assign(days=pd.to_timedelta(seconds["days"], unit="s"))
    plain, timed = (dboost.train(x, **BRIEF) for x in (seconds, durations))
    expected = plain.predict_survival(seconds, [30 * 86_400])
    for times in ([pd.Timedelta(days=30)], np.array([30], "timedelta64[D]")):
        np.testing.assert_array_equal(timed.predict_survival(seconds, times), expected)
    assert dboost.evaluate(timed, durations) == dboost.evaluate(plain, seconds)
    with pytest.raises(dboost.DataError, match="must hold durations"):
        dboost.evaluate(timed, patients)
    with pytest.raises(dboost.ParameterError, match="not durations"):
        model.predict_survival(patients, [pd.Timedelta(days=30)])


def test_an_event_at_zero_counts_at_half_the_shortest_time(patients):
    days = np.ceil(patients["days"]) * 2
    at_zero, later = (patients.assign(days=np.where(patients["seen"] & (days < 30), x, days)) for x in (0, 1))
    assert at_zero["days"][at_zero["days"] > 0].min() == 2
    assert trees(dboost.train(at_zero, **BRIEF)) == trees(dboost.train(later, **BRIEF))


def test_a_few_rows_are_enough():
    table = pd.DataFrame({"x": [1, 2, 3], "days": [0.0, 4, 9], "seen": [False, True, False]})
    assert np.isfinite(dboost.train(table, **BRIEF).predict(table)).all()


@pytest.mark.parametrize(
    ("change", "options", "complaint"),
    [
        ({"days": [1.0, -2, 3]}, {}, r"-2.0 in .*row.*bad.parquet|-2.0 in .*bad.parquet.*row"),
        ({"seen": [1, 2, 1]}, {}, "has 2 in .* an event must be"),
        ({"seen": [True, None, False]}, {}, "has no value in"),
        ({"seen": ["yes", "no", "no"]}, {}, "The event 'seen' must hold numbers"),
        ({"seen": [0, 0, 0]}, {}, "every training row is censored"),
        ({}, {"objective": "gamma"}, "would ignore the event"),
        ({}, {"objective": "aft", "event": None}, "needs event="),
        ({}, {"features": ["x", "seen"]}, "cannot also be"),
        ({}, {"valid": 0.5, "eval_metric": "rmse"}, "it has aft, concordance"),
    ],
)
def test_mistakes_are_named(tmp_path, change, options, complaint):
    table = pd.DataFrame({"x": [1, 2, 3], "days": [1.0, 2, 3], "seen": [1, 0, 1]} | change)
    table.to_parquet(path := tmp_path / "bad.parquet")
    with pytest.raises(dboost.DBoostError, match=complaint):
        dboost.train(path, **BRIEF | options)


def test_the_report_and_an_export(patients, model, tmp_path):
    dboost.report(model, tmp_path / "report.html", patients[:200])
    assert "Kaplan-Meier" in (tmp_path / "report.html").read_text()
    xgboost = pytest.importorskip("xgboost")
    model.export(tmp_path / "export.json", "xgboost")
    exported = xgboost.Booster(model_file=tmp_path / "export.json")
    np.testing.assert_allclose(
        exported.inplace_predict(patients[["x", "z", "idle"]]), model.predict(patients), 1e-5
    )


def test_the_trial_fits_follow_a_schedule_and_prepared_columns(patients):
    keywords = BRIEF | {"learning_rate": [0.3, 0.1], "exclude": ["idle"]}
    with dboost.prepare(patients, **ROLES) as data:
        assert trees(dboost.train(data, **keywords)) == trees(dboost.train(patients, **keywords))


def test_a_survival_model_is_tuned(patients):
    found = dboost.tune(patients, trials=2, valid=0.3, learning_rate=0.5, max_depth=2, **ROLES)
    assert trees(dboost.train(patients, "days", valid=0.3, **found.parameters)) == trees(found.model)


def test_an_event_goes_with_one_target(patients):
    with pytest.raises(dboost.DBoostError, match="event"):
        dboost.train(patients, ["days", "idle"], event="seen")


def test_a_model_with_statistics_is_continued_on_rows_that_are_all_censored(patients):
    data = patients.assign(ward=(patients["x"] * 9).round().astype(str)).drop(columns="x")
    model = dboost.train(data, **BRIEF)
    assert any(hasattr(x, "meaning") for x in model.ensemble.encodings)
    longer = dboost.train(data.assign(seen=False), init_model=model)
    assert longer.predict(data).mean() > model.predict(data).mean()
