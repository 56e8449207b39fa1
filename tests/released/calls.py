"""The calls that made the stored files of this folder. They run in a copy of `stored/`, and never change."""

import os
from pathlib import Path

import numpy as np

import dboost

STORED = Path(__file__).parent / "stored"
DATA = "table.parquet"

_NUMBERS = ["level", "gappy", "day", "moment", "wait"]
_ALL_KINDS = [*_NUMBERS, "colour", "region", "shop", "code"]
_SMALL = {"n_estimators": 4, "max_depth": 3}

MODELS = {
    "identity": {"target": "amount", "features": _ALL_KINDS, "categorical": "code", "n_estimators": 12},
    "log": {"target": "claims", "features": _NUMBERS, "objective": "poisson", "offset": "exposure", **_SMALL},
    "sorted": {"target": "amount", "features": ["level", "colour"], "quantile": [0.1, 0.5, 0.9], **_SMALL},
    "logit": {"target": "flag", "features": _ALL_KINDS, "weight": "weight", "valid": 0.2, **_SMALL},
    "half_logit": {"target": "flag", "features": _NUMBERS, "objective": "exponential", **_SMALL},
    "softmax": {"target": "grade", "features": ["level", "region", "shop"], **_SMALL},
    "forest": {"target": "flag", "features": ["level", "colour"], "boosting": "forest", **_SMALL},
    "ranking": {
        "target": "claims",
        "features": ["level", "gappy"],
        "objective": "lambdarank",
        "group": "shop",
        **_SMALL,
    },
}

INTERRUPTED_AFTER = 5
CHECKPOINTS = {
    "numbers": {
        "target": "amount",
        "features": ["level", "gappy", "colour"],
        "valid": 0.2,
        "n_estimators": 9,
    },
    "statistics": {
        "target": "flag",
        "features": ["level", "day", "colour", "region", "shop"],
        "time": "day",
        "valid": 0.2,
        "early_stopping_rounds": 3,
        "n_estimators": 9,
    },
    "light-weights": {
        "target": "amount",
        "features": ["level", "shop"],
        "weight": "share",
        "n_estimators": 9,
    },
}

KEPT = {"target": "amount", "features": ["level", "gappy", "colour"], "keep": "kept"}


def set_modification_times():
    """Kept data is reused only while its files have their modification times, which git does not store."""
    for path in [Path(DATA), *Path("kept").glob("*.parquet")]:
        os.utime(path, ns=(10**18, 10**18))


@property
def name_without_folder(piece):
    """Stands in for `ParquetPiece.name`. Kept data knows its files by their paths, which a copy changes."""
    return piece.location.base_name


def outputs_of(model):
    """The raw scores, and what the link makes of them."""
    response = model.predict if model.classes is None else model.predict_proba
    return np.column_stack([model.predict_raw("unseen.parquet"), response("unseen.parquet")])


def train_on_kept_data():
    with dboost.prepare(DATA, **KEPT) as prepared:
        return dboost.train(prepared, n_estimators=3, subsample=1.0, colsample_bynode=1.0, reg_lambda=1.0)
