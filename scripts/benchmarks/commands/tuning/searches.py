"""The two searches. Each is given the training and validation parts, and the same seconds and cores."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from dask.system import CPU_COUNT

import dboost
from benchmarks.commands.accuracy.ours import frame_of, settings_of
from benchmarks.commands.accuracy.peers import LIGHTGBM_TASKS, encode_parts, lightgbm_dataset, shared_settings
from benchmarks.commands.accuracy.protocol import LEARNING_RATE, PATIENCE, held_out_loss
from benchmarks.commands.accuracy.tables import Parts, Table

LEFT_TO_SEARCH = ("learning_rate", "n_estimators", "early_stopping_rounds")
MOST_ROUNDS = 5000
LIGHTGBM_SPACE = {  # Each has its lowest value, its highest, whether it is on a log scale, and its default.
    "learning_rate": (0.01, 0.3, True, LEARNING_RATE),
    "num_leaves": (4, 256, True, 31),
    "min_data_in_leaf": (2, 200, True, 20),
    "feature_fraction": (0.3, 1.0, False, 1.0),
    "bagging_fraction": (0.5, 1.0, False, 1.0),
    "lambda_l1": (1e-6, 10.0, True, 1e-6),
    "lambda_l2": (1e-6, 100.0, True, 1e-6),
}


@dataclass(frozen=True)
class Found:
    predict: Callable[[], np.ndarray]
    """This predicts the test part."""
    trials: int
    setting: dict[str, object]


def tune_dboost(table: Table, parts: Parts, seconds: float) -> Found:
    fixed = {name: value for name, value in settings_of(table).items() if name not in LEFT_TO_SEARCH}
    train, valid = frame_of(table, parts.train), frame_of(table, parts.valid)
    tuned = dboost.tune(train, valid=valid, time_limit=seconds, **fixed)
    predict = tuned.model.predict_proba if table.has_classes else tuned.model.predict
    chosen = {name: value for name, value in tuned.parameters.items() if name not in fixed}
    return Found(lambda: predict(parts.test.features), len(tuned.trials), chosen)


def tune_lightgbm(table: Table, parts: Parts, seconds: float) -> Found:
    """The defaults go first, the data is binned once, and the model of the best trial is kept."""
    import lightgbm
    import optuna

    deadline, best = time.monotonic() + seconds, {}
    parts = encode_parts(table, parts)
    shared = LIGHTGBM_TASKS[table.task] | shared_settings(table, parts)
    shared |= {"nthread": CPU_COUNT, "bagging_freq": 1, "feature_pre_filter": False, "verbose": -1}
    del shared["eta"]

    def stop_in_time(state: lightgbm.callback.CallbackEnv) -> None:
        if time.monotonic() > deadline:
            raise lightgbm.callback.EarlyStopException(state.iteration, state.evaluation_result_list)

    def objective(trial: optuna.Trial) -> float:
        for name, (low, high, log, _) in LIGHTGBM_SPACE.items():
            (trial.suggest_int if isinstance(low, int) else trial.suggest_float)(name, low, high, log=log)
        patience = max(PATIENCE, round(PATIENCE * LEARNING_RATE / trial.params["learning_rate"]))
        settings = shared | trial.params | {"early_stopping_round": patience}
        model = lightgbm.train(settings, train, MOST_ROUNDS, valid_sets=[valid], callbacks=[stop_in_time])
        loss = held_out_loss(table, parts.valid, model.predict(parts.valid.features))
        if loss < best.get("loss", np.inf):
            best.update(
                loss=loss, model=model, setting={name: round(x, 4) for name, x in trial.params.items()}
            )
        return loss

    train, valid = (lightgbm_dataset(part, free_raw_data=False) for part in (parts.train, parts.valid))
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
    study.enqueue_trial({name: default for name, (*_, default) in LIGHTGBM_SPACE.items()})
    study.optimize(objective, timeout=max(deadline - time.monotonic(), 0.001))
    return Found(lambda: best["model"].predict(parts.test.features), len(study.trials), best["setting"])


SEARCHES = {"dboost": tune_dboost, "lightgbm": tune_lightgbm}
