"""XGBoost, LightGBM and CatBoost with their defaults. Each returns its predictions for the test part."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from benchmarks.commands.accuracy.protocol import LEARNING_RATE, MOST_ROUNDS, PATIENCE, held_out_loss
from benchmarks.commands.accuracy.tables import Part, Parts, Table
from benchmarks.losses import NDCG_DEPTH, TWEEDIE_POWER

if TYPE_CHECKING:
    import lightgbm
    import xgboost

THREADS = 1  # With one thread, a saved loss does not depend on the machine's cores.

XGBOOST_TASKS = {
    "binary": {"objective": "binary:logistic"},
    "multiclass": {"objective": "multi:softprob"},
    "regression": {"objective": "reg:squarederror"},
    "poisson": {"objective": "count:poisson"},
    "tweedie": {"objective": "reg:tweedie", "tweedie_variance_power": TWEEDIE_POWER},
    "ranking": {"objective": "rank:ndcg", "eval_metric": f"ndcg@{NDCG_DEPTH}"},
}
LIGHTGBM_TASKS = {
    "binary": {"objective": "binary"},
    "multiclass": {"objective": "multiclass"},
    "regression": {"objective": "regression"},
    "poisson": {"objective": "poisson"},
    "tweedie": {"objective": "tweedie", "tweedie_variance_power": TWEEDIE_POWER},
    "ranking": {"objective": "lambdarank", "eval_at": NDCG_DEPTH},
}
CATBOOST_TASKS = {
    "binary": ("Logloss", "Probability"),
    "multiclass": ("MultiClass", "Probability"),
    "regression": ("RMSE", "RawFormulaVal"),
    "poisson": ("Poisson", "Exponent"),
    "tweedie": (f"Tweedie:variance_power={TWEEDIE_POWER}", "Exponent"),
    "ranking": ("YetiRank", "RawFormulaVal"),
}


def measure_peers(table: Table, parts: Parts) -> dict[str, float]:
    peers = {"xgboost": _xgboost, "lightgbm": _lightgbm, "catboost": _catboost}
    parts = encode_parts(table, parts)
    return {name: held_out_loss(table, parts.test, fit(table, parts)) for name, fit in peers.items()}


def encode_parts(table: Table, parts: Parts) -> Parts:
    """Return the parts with only the column types that the peers take: floats and categories.

    Dates become seconds. A category that the training part lacks becomes a missing value.
    """
    return Parts(*(_encode_part(table, part, parts.train) for part in parts))


def _encode_part(table: Table, part: Part, train: Part) -> Part:
    columns = {}
    for name, column in part.features.items():
        if pd.api.types.is_datetime64_any_dtype(column):
            columns[name] = (column - train.features[name].min()).dt.total_seconds()
        elif name in table.categorical or not pd.api.types.is_numeric_dtype(column):
            known = pd.Index(sorted(train.features[name].dropna().unique()))
            columns[name] = pd.Categorical.from_codes(known.get_indexer(column), range(len(known)))
        else:
            columns[name] = column.astype(float)
    return replace(part, features=pd.DataFrame(columns))


def shared_settings(table: Table, parts: Parts) -> dict[str, object]:
    """Return the settings that XGBoost and LightGBM spell alike."""
    classes = {"num_class": int(max(part.labels.max() for part in parts)) + 1}
    return {"eta": LEARNING_RATE, "nthread": THREADS} | (classes if table.task == "multiclass" else {})


def xgboost_matrix(part: Part) -> "xgboost.DMatrix":
    import xgboost

    return xgboost.DMatrix(
        part.features, part.labels, weight=part.weights, qid=part.queries, enable_categorical=True
    )


def lightgbm_dataset(part: Part, **options: object) -> "lightgbm.Dataset":
    import lightgbm

    sizes = None if part.queries is None else np.unique_counts(part.queries).counts
    return lightgbm.Dataset(part.features, part.labels, weight=part.weights, group=sizes, **options)


def _xgboost(table: Table, parts: Parts) -> np.ndarray:
    import xgboost

    train, valid, test = map(xgboost_matrix, parts)
    settings = XGBOOST_TASKS[table.task] | shared_settings(table, parts)
    model = xgboost.train(
        settings, train, MOST_ROUNDS, evals=[(valid, "valid")], early_stopping_rounds=PATIENCE, verbose_eval=0
    )
    return model.predict(test, iteration_range=(0, model.best_iteration + 1))


def _lightgbm(table: Table, parts: Parts) -> np.ndarray:
    import lightgbm

    train, valid = lightgbm_dataset(parts.train), lightgbm_dataset(parts.valid)
    settings = LIGHTGBM_TASKS[table.task] | shared_settings(table, parts)
    settings |= {"early_stopping_round": PATIENCE, "verbose": -1}
    model = lightgbm.train(settings, train, MOST_ROUNDS, valid_sets=[valid])
    return model.predict(parts.test.features, num_threads=THREADS)


def _catboost(table: Table, parts: Parts) -> np.ndarray:
    import catboost

    def pool(part: Part) -> catboost.Pool:
        codes = {name: column.cat.codes for name, column in part.features.select_dtypes("category").items()}
        features = part.features.assign(**codes)
        return catboost.Pool(features, part.labels, list(codes), weight=part.weights, group_id=part.queries)

    loss, prediction_type = CATBOOST_TASKS[table.task]
    settings = {"loss_function": loss, "learning_rate": LEARNING_RATE, "iterations": MOST_ROUNDS}
    if table.task == "ranking":
        settings["eval_metric"] = f"NDCG:top={NDCG_DEPTH};type=Exp"
    model = catboost.CatBoost(settings | {"thread_count": THREADS, "allow_writing_files": False})
    model.fit(pool(parts.train), eval_set=pool(parts.valid), early_stopping_rounds=PATIENCE, verbose=False)
    return model.predict(pool(parts.test), prediction_type=prediction_type)
