"""Which class is looked for does not depend on its spelling."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

import dboost

QUICK = {"target": "y", "n_estimators": 3}


@pytest.fixture(scope="module")
def frame():
    a, noise = np.random.default_rng(0).normal(size=(2, 1000))
    return pd.DataFrame({"a": a, "y": np.where(a + noise > 1.5, "fraud", "legit")})


@pytest.mark.parametrize("objective", ["binary", "multiclass"])
def test_average_precision_is_about_the_positive_class(objective, frame):
    watching = {"valid": frame, "eval_metric": "average_precision", "objective": objective}
    model = dboost.train(frame, **QUICK, **watching, positive_class="fraud")
    chances = model.predict_proba(frame)
    fraud, legit = (average_precision_score(frame.y == x, chances[:, i]) for i, x in enumerate(model.classes))
    assert model.history["valid"]["average_precision"][-1] == pytest.approx(fraud)
    assert dboost.evaluate(model, frame, "average_precision")["average_precision"] == pytest.approx(fraud)
    other = dboost.evaluate(model, frame, "average_precision", positive_class="legit")
    assert other["average_precision"] == pytest.approx(legit)


@pytest.mark.parametrize(
    ("labels", "named"), [(("fraud", "legit"), "fraud"), ((0, 1), "0"), ((False, True), 0)]
)
def test_scale_pos_weight_weighs_the_positive_class(labels, named, frame):
    X, y = frame[["a"]], np.where(frame.y == "fraud", *labels)
    fitted = dboost.DBoostClassifier(n_estimators=3, positive_class=named, scale_pos_weight=4).fit(X, y)
    expected = dboost.DBoostClassifier(n_estimators=3, class_weight={labels[0]: 4}).fit(X, y)
    np.testing.assert_allclose(fitted.predict_proba(X), expected.predict_proba(X))
    assert fitted.model_.parameters["positive_class"] == labels[0]


@pytest.mark.parametrize(
    "needy", [{"scale_pos_weight": 4}, {"eval_metric": "average_precision", "valid": 0.3}]
)
def test_text_whose_last_class_is_the_majority_needs_it(needy, frame):
    with pytest.raises(dboost.ParameterError, match=r"needs positive_class.*'fraud' or 'legit'"):
        dboost.train(frame, **QUICK, **needy)
    assert dboost.train(frame.replace({"fraud": "yes", "legit": "no"}), **QUICK, **needy).best_iteration == 3


def test_an_unknown_class_is_refused(frame):
    with pytest.raises(dboost.ParameterError, match="positive_class names 'spam'"):
        dboost.train(frame, **QUICK, positive_class="spam")


def test_a_report_shows_the_positive_class(frame, tmp_path):
    dboost.report(dboost.train(frame, **QUICK, positive_class="fraud"), tmp_path / "page.html", frame)
    assert "SHAP values for fraud" in (tmp_path / "page.html").read_text()
