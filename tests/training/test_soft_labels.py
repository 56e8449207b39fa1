"""A soft label y means what two rows do: one of class 1 with the weight y, and one of class 0 with 1 - y."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.special import expit

import dboost
from dboost.reports.data_charts import DataCharts
from tests.settings import PLAIN

METRICS = ["log_loss", "accuracy", "auc", "average_precision"]
SHORT = PLAIN | {"objective": "binary", "weight": "w", "n_estimators": 4, "eval_metric": METRICS}

random = np.random.default_rng(0)
SOFT = pd.DataFrame(random.integers(0, 30, (12_000, 2)), columns=["a", "b"]).assign(
    y=lambda rows: expit(rows["a"] / 5 - rows["b"] / 4 + random.normal(size=len(rows))),
    w=random.uniform(1, 2, 12_000),
)
HARD = pd.concat([SOFT.assign(y=y, w=SOFT["w"] * abs(1 - y - SOFT["y"])) for y in (0, 1)], ignore_index=True)


def test_training_and_metrics_are_those_of_the_rows_of_each_class():
    soft, hard = dboost.train(SOFT, "y", valid=HARD, **SHORT), dboost.train(HARD, "y", valid=SOFT, **SHORT)
    assert soft.classes.tolist() == [0, 1]
    np.testing.assert_allclose(soft.predict_proba(SOFT), hard.predict_proba(SOFT), rtol=1e-6)
    for name in METRICS:
        assert soft.history["valid"][name] == pytest.approx(hard.history["valid"][name], rel=1e-6)
    of_soft, of_hard = (dboost.evaluate(hard, rows, METRICS, positive_class=0) for rows in (SOFT, HARD))
    assert of_soft == pytest.approx(of_hard, rel=1e-9)
    one, other = (dboost.train(x, init_model=hard, n_estimators=1).predict_raw(SOFT) for x in (SOFT, HARD))
    np.testing.assert_allclose(one, other, atol=1e-6)


def test_the_report_charts_each_row_in_both_classes():
    model = dboost.train(rows := SOFT[:99], "y", **SHORT | {"eval_metric": ()})
    charts = DataCharts(
        model._predictor, "rows", 99, pa.RecordBatch.from_pandas(rows), model.ensemble.target, {}
    )
    _, is_one, weights = charts.quality()["ROC"].args[0]["1"]
    np.testing.assert_allclose([weights[is_one], weights[~is_one]], [rows.w * rows.y, rows.w * (1 - rows.y)])


def test_two_values_stay_two_classes():
    rows = SOFT[:99].assign(y=np.where(SOFT["y"][:99] > 0.5, 0.8, 0.2))
    assert dboost.train(rows, "y", objective="binary", n_estimators=1).classes.tolist() == [0.2, 0.8]


def test_folds_are_plain():
    default, plain = (dboost.cv(SOFT[:99], "y", folds=2, strategy=x, **SHORT) for x in ("auto", "plain"))
    assert default.scores == plain.scores


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"class_weight": "balanced"}, "class_weight does not go with soft labels"),
        ({"strategy": "stratified"}, "not soft labels"),
        ({"target": "w", "weight": None}, r"'w' has 1\.\d+ in row \d+ .* from 0 to 1"),
    ],
)
def test_what_has_no_meaning_is_refused(options, complaint):
    with pytest.raises(dboost.DBoostError, match=complaint):
        dboost.cv(SOFT[:99], **{"target": "y"} | SHORT | options)


def test_only_binary_scores_soft_labels():
    model = dboost.train(HARD[::100], "y", objective="exponential", n_estimators=1)
    with pytest.raises(dboost.DataError, match="must be a class of the training data"):
        dboost.evaluate(model, SOFT)
