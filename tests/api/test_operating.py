"""What an operator asks of a model: more metrics, segments, reasons, and folds with a gap and their predictions."""

import json

import numpy as np
import pandas as pd
import pytest
import shap
from click.testing import CliRunner
from matplotlib import pyplot
from sklearn import metrics

import dboost
from dboost.cli.commands import commands
from dboost.training.scoring import evaluation
from tests.tables import features_and, orders


@pytest.fixture(scope="module")
def frame(table):
    return table.to_pandas()


@pytest.mark.parametrize(
    ("target", "positive"), [("flag", None), ("flag", False), ("grade", None), ("grade", "top")]
)
def test_metrics_of_classes(models, frame, target, positive):
    model, labels, weights = models[target], frame[target], frame["weight"]
    names = ["precision", "recall", "f1", "brier"]
    found = dboost.evaluate(model, frame, names, weight="weight", positive_class=positive)
    chosen = [positive] if positive is not None else [True] if target == "flag" else None
    *expected, _ = metrics.precision_recall_fscore_support(
        labels, model.predict(frame), labels=chosen, average="macro", sample_weight=weights
    )
    errors = np.square(model.predict_proba(frame) - (labels.to_numpy()[:, None] == model.classes)).sum(axis=1)
    expected.append(np.average(errors, weights=weights) / (2 if target == "flag" else 1))
    assert list(found.values()) == pytest.approx(expected, rel=1e-9)


def test_metrics_of_numbers_and_of_several_labels(models, frame):
    errors = np.abs(models["amount"].predict(frame) - frame["amount"])
    wape = dboost.evaluate(models["amount"], frame, "wape")["wape"]
    assert wape == pytest.approx(errors.sum() / frame["amount"].abs().sum())
    for levels in ([0.1, 0.5, 0.9], [0.7]):
        model = dboost.train(frame, **features_and("amount"), quantile=levels, n_estimators=5)
        bands = model.predict(frame).reshape(len(frame), -1)
        inside = frame["amount"].between(bands[:, 0] if len(levels) > 1 else -np.inf, bands[:, -1])
        assert dboost.evaluate(model, frame, "coverage") == {"coverage": pytest.approx(inside.mean())}
    both = frame.assign(late=frame["steps"] + frame["level"] > 12)
    model = dboost.train(both, **features_and(["flag", "late"]), n_estimators=5)
    expected = metrics.f1_score(both[["flag", "late"]], model.predict(both), average="macro")
    assert dboost.evaluate(model, both, "f1") == {"f1": pytest.approx(expected)}


def test_each_segment_scores_as_it_does_alone_on_any_runner(models, frame, two_workers, monkeypatch):
    data = frame.assign(region=frame["colour"].where(frame["steps"] > 2).astype("category"))
    names = ["auc", "log_loss", "f1"]
    found = dboost.evaluate(models["flag"], data, names, by="region", weight="weight")
    assert list(found) == [*sorted(set(frame["colour"])), None]
    for region, scores in found.items():
        rows = data[data["region"].isna() if region is None else data["region"] == region]
        assert scores == pytest.approx(
            dboost.evaluate(models["flag"], rows, names, weight="weight"), rel=1e-9
        )
    assert found == dboost.evaluate(
        models["flag"], data, names, by="region", weight="weight", client=two_workers
    )
    monkeypatch.setattr(evaluation, "_BYTES_A_PASS", 100_000)
    assert found == dboost.evaluate(models["flag"], data, names, by="region", weight="weight")
    with pytest.raises(dboost.DataError, match="up to 1,000 values"):
        dboost.evaluate(models["flag"], data, by="id")


def test_segments_of_queries_and_where_the_rare_class_is_common(frame, two_workers):
    data = frame.assign(
        query=frame["id"] % 300, half=frame["id"] % 2, word=np.where(frame["level"] > 1, "yes", "no")
    )
    ranker = dboost.train(data, **features_and("flag"), objective="lambdarank", group="query", n_estimators=3)
    found = dboost.evaluate(ranker, data, by="half", client=two_workers)
    assert found == {x: dboost.evaluate(ranker, data, where=f"half = {x}") for x in (0, 1)}
    model = dboost.train(data, **features_and("word"), n_estimators=20)
    assert dboost.evaluate(model, data, "recall", by="word")["yes"]["recall"] > 0.9


@pytest.mark.parametrize("target", ["flag", "grade"])
def test_reasons_are_the_largest_contributions(models, frame, target, tmp_path):
    model = models[target]
    dboost.predict(model, frame, tmp_path / "scores", top_contributions=3)
    written, values = pd.read_parquet(tmp_path / "scores"), model.contributions(frame)[..., :-1]
    if target == "grade":
        values = values[np.arange(len(frame)), model.predict_raw(frame).argmax(axis=1)]
    order = np.argsort(-np.abs(values), axis=1, kind="stable")
    assert list(written)[-6:] == [f"reason_{rank}{ending}" for rank in (1, 2, 3) for ending in ("", "_value")]
    for rank, columns in enumerate(order.T[:3], 1):
        assert written[f"reason_{rank}"].tolist() == [model.feature_names[x] for x in columns]
        np.testing.assert_array_equal(written[f"reason_{rank}_value"], values[np.arange(len(frame)), columns])


@pytest.mark.parametrize(
    "keywords",
    [
        features_and("amount"),
        features_and("grade"),
        features_and("flag") | {"group": "steps"},
        features_and("flag") | {"group": "steps", "objective": "lambdarank"},
        features_and("amount") | {"time": "moment", "gap": 50},
    ],
)
def test_out_of_fold_predictions_are_what_the_folds_scored(frame, keywords, two_workers, tmp_path):
    keywords = keywords | {"folds": 3, "n_estimators": 3, "keep": ["id"]}
    found = dboost.cv(frame, out=tmp_path / "local", **keywords)
    dboost.cv(frame, out=tmp_path / "cluster", client=two_workers, **keywords)
    pd.testing.assert_frame_equal(
        written := pd.read_parquet(tmp_path / "local"), pd.read_parquet(tmp_path / "cluster")
    )
    assert written["id"].equals(frame["id"])
    assert written["prediction"].isna().mean() == pytest.approx(0.25 if "gap" in keywords else 0, abs=0.01)
    for fold, model in enumerate(found.models, 1):
        rows = written["fold"] == fold
        np.testing.assert_array_equal(written["prediction"][rows], model.predict(frame[rows]))
        scores = dboost.evaluate(model, frame[rows])
        assert scores == pytest.approx({name: x[fold - 1] for name, x in found.scores.items()})


def test_a_gap_is_not_learnt_from(tmp_path):
    data = orders(2000)
    keywords = {"features": ["price"], "time": "at", "folds": 2, "n_estimators": 1}
    with dboost.prepare(data, "amount", features=["price"], time="at") as prepared:
        found = dboost.cv(prepared, gap="7D", out=tmp_path / "folds", **keywords)
        assert dboost.cv(prepared, gap=pd.Timedelta(days=7), **keywords).scores == found.scores
    folds = pd.read_parquet(tmp_path / "folds")["fold"].fillna(0)
    for fold, model in enumerate(found.models, 1):
        learnt = data["at"] <= data["at"][folds < fold].max() - pd.Timedelta(days=7)
        assert model.ensemble.base_score[0] == pytest.approx(data["amount"][learnt].mean())
    for gap, changes, complaint in [
        (7, {}, "needs a unit"),
        ("1MS", {}, "must be a duration"),
        (
            None,
            {"out": tmp_path / "new", "checkpoint": tmp_path / "new" / "saved"},
            "cannot hold the checkpoint",
        ),
        ("90D", {}, "no row to learn from"),
        ("7D", {"time": None}, "needs folds by time"),
        ("7D", {"time": None, "strategy": "time"}, "in rows"),
    ]:
        with pytest.raises(dboost.DBoostError, match=complaint):
            dboost.cv(data, "amount", gap=gap, **keywords | changes)


def test_the_commands_and_the_report(models, frame, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame.assign(zone=np.where(frame["steps"] > 4, "<b>", None)).to_parquet("data.parquet")
    models["flag"].save("model.json")
    (tmp_path / "job.toml").write_text('out = "model.json"\n')

    def run(line):
        return CliRunner().invoke(commands, line.split(), catch_exceptions=False).stdout

    segments = json.loads(run("evaluate model.json data.parquet --by zone --json"))["segments"]
    expected = dboost.evaluate("model.json", "data.parquet", by="zone")
    assert {x["value"]: x["metrics"] for x in segments} == expected
    run("predict model.json data.parquet --out scores --top-contributions 99")
    assert list(pd.read_parquet("scores"))[-1] == "reason_6_value"
    folds = "cv data.parquet --target amount --features level --time moment --n-estimators 1 --gap 9"
    run(f"{folds} --out folds --keep id")
    assert list(pd.read_parquet("folds")) == ["id", "fold", "prediction"]
    assert run(f"{folds} --config job.toml").startswith("rmse") and (tmp_path / "model.json").is_file()
    run("report model.json --data data.parquet --by zone --out report.html")
    page = (tmp_path / "report.html").read_text()
    assert "&lt;b&gt;" in page and f"{expected[None]['auc']:.5g}" in page


def test_shaps_plots_take_an_explanation(models, frame):
    pyplot.switch_backend("agg")
    found = models["flag"].explanation(frame[:50])
    np.testing.assert_allclose(
        found.values.sum(axis=1) + found.base_values, models["flag"].predict_raw(frame[:50])
    )
    of_top = models["grade"].explanation(frame[:50])[:, :, 2]
    np.testing.assert_array_equal(of_top.values, models["grade"].contributions(frame[:50])[:, 2, :-1])
    shap.plots.beeswarm(of_top, show=False)
    pyplot.close("all")
    axes = shap.plots.waterfall(found[0], show=False)
    assert any(
        frame["colour"][0] in label.get_text() for own in axes.figure.axes for label in own.get_yticklabels()
    )
    pyplot.close("all")
