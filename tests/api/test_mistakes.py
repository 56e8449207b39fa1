"""Bad input to the learner gets one line that says what to change."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

import dboost
from tests.settings import PLAIN

ROWS = np.arange(200)
TABLE = pa.table(
    {
        "x": ROWS % 7,
        "text": (ROWS % 3).astype(str),
        "y": ROWS % 5 - 1.0,
        "flag": ROWS % 2 == 0,
        "count": ROWS % 4,
        "zero": ROWS * 0,
        "huge": ROWS * 1e3,
        "gappy": np.where(ROWS, 1, np.nan),
        "early": (ROWS < 20) * 1,
    }
)
SETTINGS = PLAIN | {"target": "y", "features": ["x", "text"]}


@pytest.mark.parametrize(
    ("given", "advice"),
    [
        ({"num_leaves": 31}, "'max_leaves'"),
        ({"max_leaves": 1}, "from 2"),
        ({"objective": "poisson"}, "labels from 0"),
        ({"objective": "gamma", "target": "count"}, "gamma needs"),
        ({"objective": "tweedie", "target": "zero"}, "above zero"),
        ({"objective": "exponential", "target": "count"}, "two classes"),
        ({"objective": "huber", "target": "text", "features": "x"}, "needs numbers"),
        ({"objective": "lambdarank", "target": "count"}, "group="),
        ({"objective": "lambdarank", "target": "zero", "group": "count"}, "relevant"),
        ({"objective": "lambdarank", "target": "count", "group": "gappy"}, "a group"),
        ({"objective": dboost.Objective}, "instance"),
        ({"quantile": [0.9, 0.1]}, "ascending"),
        ({"quantile": [0.1, 0.9], "valid": 0.2, "eval_metric": "rmse"}, "no metric"),
        ({"valid": (np.eye(2), [0, 1])}, "target as a column"),
        ({"valid": [(TABLE, ROWS)]}, "target as a column"),
        ({"offset": "gappy"}, "finite"),
        ({"scale_pos_weight": 2}, "two classes"),
        ({"target": "flag", "class_weight": {"maybe": 2}}, "'maybe'"),
        ({"target": "flag", "class_weight": {True: 0, False: 0}}, "too few"),
        ({"monotone_constraints": {"text": 1}}, "categories"),
        ({"monotone_constraints": {"count": 1}}, "not a feature"),
        ({"monotone_constraints": {"x": 2}}, "1, 0 or -1"),
        ({"interaction_constraints": ["x", "text"]}, "list of lists"),
        ({"interaction_constraints": [["txet"]]}, "'text'"),
        ({"init_model": "nowhere.json"}, "nowhere"),
        ({"objective": "poisson", "target": "count", "offset": "huge"}, "offset"),
        ({"target": "flag", "scale_pos_weight": 1e300}, "[Cc]lass weight"),
        ({"valid": 0.2, "eval_metric": SimpleNamespace(partial=len)}, "higher_is_better"),
        (
            {"target": "flag", "valid": TABLE[:1], "eval_metric": "auc", "early_stopping_rounds": 2},
            "undefined",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_train(given, advice):
    with pytest.raises(dboost.DBoostError, match=advice):
        dboost.train(TABLE, **SETTINGS | given)


@pytest.mark.parametrize(
    ("given", "advice"),
    [
        ({"folds": 1}, "from 2"),
        ({"folds": 300, "n_estimators": 1}, "too few"),
        ({"strategy": "grouped"}, "group="),
        ({"strategy": "stratified"}, "classes"),
        ({"strategy": "plain", "group": "count"}, "split the groups"),
        ({"group": "count", "folds": 5}, "too few"),
        ({"time": "text"}, "numbers or dates"),
        ({"time": "gappy"}, "a time"),
        ({"time": "zero"}, "too few"),
        ({"valid": 0.2}, "cv holds out"),
        ({"strategy": "time", "weight": "early", "early_stopping_rounds": 2}, "undefined"),
    ],
    ids=str,
)
def test_cv(given, advice):
    with pytest.raises(dboost.DBoostError, match=advice):
        dboost.cv(TABLE, **SETTINGS | given)


@pytest.mark.parametrize(
    ("given", "advice"),
    [
        ({"boosting": "forest"}, "forest"),
        ({"objective": "poisson", "target": "count"}, "cannot continue"),
        ({"offset": "count"}, "offset=None"),
    ],
)
def test_continuing(given, advice):
    with pytest.raises(dboost.DBoostError, match=advice):
        dboost.train(TABLE, init_model=dboost.train(TABLE, **SETTINGS), **SETTINGS | given)


def test_prepared_data_is_not_for_validation():
    with dboost.prepare(TABLE, "y") as data, pytest.raises(dboost.DBoostError):
        dboost.train(data, valid=data)
