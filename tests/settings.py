"""Every learning parameter spelt out, so that no test leans on a default."""

PLAIN = {
    "n_estimators": 8,
    "learning_rate": 0.3,
    "random_state": 0,
    "max_depth": 3,
    "max_bins": 256,
    "min_child_weight": 1.0,
    "min_samples_leaf": 1,
    "min_split_gain": 0.0,
    "reg_lambda": 1.0,
    "reg_alpha": 0.0,
    "subsample": 1.0,
    "colsample_bytree": 1.0,
    "colsample_bynode": 1.0,
}

UNREGULARISED = PLAIN | {"reg_lambda": 0.0, "min_child_weight": 0.0}

# One tree whose leaves predict the mean of their rows.
ONE_STUMP = UNREGULARISED | {
    "objective": "squared_error",
    "n_estimators": 1,
    "learning_rate": 1.0,
    "max_depth": 1,
}

SAMPLED = PLAIN | {
    "n_estimators": 3,
    "max_depth": 5,
    "random_state": 7,
    "subsample": 0.7,
    "colsample_bytree": 0.9,
    "colsample_bynode": 0.7,
}
