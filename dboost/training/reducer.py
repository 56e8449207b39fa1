"""What runs beside the scheduler: the decisions that need every shard's reply."""

from collections.abc import Callable
from contextlib import suppress
from typing import Concatenate, ParamSpec, Protocol, TypeVar

import numpy as np

from dboost.errors import ModelError
from dboost.kernels.jit import Array
from dboost.model.encodings import Encoding, Statistic
from dboost.model.ensemble import Ensemble
from dboost.training.booster import Booster, Plan, Round
from dboost.training.folds import Positions
from dboost.training.harvest import ForeignTreeError
from dboost.training.messages import Request, Shards
from dboost.training.populations import FoldPositions
from dboost.training.refit import quantiles_of
from dboost.training.shard import Share
from dboost.training.sketching import Findings, Sketch

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Reducer:
    """One job's. `memory` is the bytes that it may keep in histograms."""

    def __init__(self, shards: Shards, memory: int, threads: int) -> None:
        self._shards, self._memory, self._threads = shards, memory, threads
        self._booster: Booster | None = None

    def ask(self, request: Request[Result]) -> Result:
        return self._shards.ask(request)

    def choose_bins(self, sketch: Sketch) -> Findings:
        return sketch.choose_bins(self._shards)

    def cut_folds(self, positions: Positions, parts: int, rows: int) -> list[tuple[float, ...]]:
        """The positions, by stratum, that cut the training dataset into equal parts."""
        levels = (np.full(positions.strata, part / parts) for part in range(1, parts))
        return [tuple(quantiles_of(self._shards, FoldPositions(positions), x, rows).tolist()) for x in levels]

    def begin(self, plan: Plan, initial: Ensemble | None) -> tuple[Array, tuple[Encoding, ...]]:
        """Returns the base score, and the features that the trees will split on."""
        self._booster = None  # Frees the last fit's histograms first.
        self._booster = self._resume(plan, initial) or Booster(
            plan, self._shards, self._memory, self._threads, initial
        )
        return self._booster.base_score, self._booster.encodings

    def _resume(self, plan: Plan, initial: Ensemble | None) -> Booster | None:
        """A model's own predictions for its training rows have seen their labels, through its statistics.

        So if these are the rows that it was trained on, they get the scores that they had in training.
        """
        if initial is not None and any(isinstance(encoding, Statistic) for encoding in initial.encodings):
            with suppress(ForeignTreeError):
                booster = Booster(plan, self._shards, self._memory, self._threads)
                booster.replay(initial, initial.best_iteration)
                return booster
        return None

    def replay(self, ensemble: Ensemble) -> None:
        """Go on from the rounds of a checkpoint."""
        assert self._booster is not None
        try:
            self._booster.replay(ensemble, len(ensemble.rounds))
        except ForeignTreeError:
            raise ModelError(
                "The checkpoint's trees do not fit this job's bins. Delete it to start afresh."
            ) from None

    def boost(self, is_last: bool) -> Round:
        assert self._booster is not None
        return self._booster.boost(is_last)


class Runner(Protocol):
    """The caller's handle on one job's shards and reducer, wherever they run."""

    def place(self, share: Share) -> None:
        """Deal a whole dataset out to the shards."""

    def run(
        self,
        step: Callable[Concatenate[Reducer, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        """Call a method of the reducer."""

    def rows_read(self) -> int:
        """How many rows the shards have read from sources so far. Any thread may ask at any time."""

    def close(self) -> None: ...
