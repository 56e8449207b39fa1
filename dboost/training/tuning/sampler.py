"""Optuna's tree-structured Parzen estimator, over positions on the grids.

It computes with libm, whose last bits differ among machines. Only whole positions come out, which hides that.
"""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from dboost.errors import ParameterError, import_extra
from dboost.training.tuning.space import Point


def import_optuna() -> Any:
    return import_extra("optuna", "tune", "tune searches with Optuna", ParameterError)


class Sampler:
    def __init__(self, sizes: Mapping[str, int], seed: int) -> None:
        self._optuna = optuna = import_optuna()
        self._distributions = {
            name: optuna.distributions.IntDistribution(0, n - 1) for name, n in sizes.items()
        }
        with self._quietly():
            sampler = optuna.samplers.TPESampler(n_startup_trials=1, multivariate=True, seed=seed % 2**32)
            self._study = optuna.create_study(sampler=sampler)

    def ask(self) -> Point:
        with self._quietly():
            trial = self._study.ask(self._distributions)
            # Optuna ignores a failed trial. Our own `tell` adds the point again, with its loss.
            self._study.tell(trial, state=self._optuna.trial.TrialState.FAIL)
        return dict(trial.params)

    def tell(self, point: Point, loss: float) -> None:
        trial = self._optuna.trial.create_trial(
            params=dict(point), distributions=self._distributions, value=loss
        )
        self._study.add_trial(trial)

    @contextmanager
    def _quietly(self) -> Iterator[None]:
        logs = self._optuna.logging
        verbosity = logs.get_verbosity()
        logs.set_verbosity(logs.ERROR)
        try:
            with warnings.catch_warnings(
                action="ignore", category=self._optuna.exceptions.ExperimentalWarning
            ):
                yield
        finally:
            logs.set_verbosity(verbosity)
