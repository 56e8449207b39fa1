"""Saving a fit as it goes, and deciding whether a saved one is this one."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from dboost.errors import ModelError, ParameterError
from dboost.model.ensemble import Ensemble
from dboost.training.shard import TRAIN

_LEAST_SECONDS, _MOST_TIME_SAVING = 2.0, 0.02


@dataclass(frozen=True)
class Checkpoint:
    identity: Mapping[str, Any]
    """All that decides the model, as JSON values under names that an error can show."""
    ensemble: Ensemble


class CheckpointStore(Protocol):
    @property
    def name(self) -> str: ...

    def load(self) -> Checkpoint | None: ...

    def save(self, checkpoint: Checkpoint) -> None:
        """Replace the last one, wholly or not at all."""

    def within(self, name: str) -> "CheckpointStore": ...


class Saver:
    """Saves every so many rounds, or by default as often as takes a fiftieth of the time."""

    def __init__(self, store: CheckpointStore, identity: Mapping[str, Any], every: int | None) -> None:
        self._store, self._identity, self._every = store, identity, every
        self._due = time.monotonic() + _LEAST_SECONDS

    def resume(self) -> Ensemble | None:
        if (found := self._store.load()) is None:
            return None
        names = dict.fromkeys([*self._identity, *found.identity])
        if changed := [name for name in names if self._identity.get(name) != found.identity.get(name)]:
            listed = "; ".join(
                _difference(name, found.identity.get(name), self._identity.get(name)) for name in changed[:3]
            )
            raise ParameterError(
                f"The checkpoint in {self._store.name} is of another job: {listed}"
                f"{'; and more' * (len(changed) > 3)}. Choose another folder, or delete that one."
            )
        if not self._has_scores(found.ensemble):
            raise ModelError(
                f"The checkpoint in {self._store.name} is damaged: its history lacks scores. "
                "Delete it to start afresh."
            )
        return found.ensemble

    def _has_scores(self, ensemble: Ensemble) -> bool:
        history, wanted = ensemble.history, self._identity["eval_metric"]
        return bool(history.get(TRAIN)) and all(
            name in history.get(dataset, {}) for dataset, names in wanted.items() for name in names
        )

    def save_if_due(self, rounds: int, assemble: Callable[[], Ensemble]) -> None:
        if rounds % self._every == 0 if self._every else time.monotonic() >= self._due:
            started = time.monotonic()
            self.save(assemble())
            self._due = time.monotonic() + max(
                _LEAST_SECONDS, (time.monotonic() - started) / _MOST_TIME_SAVING
            )

    def save(self, ensemble: Ensemble) -> None:
        self._store.save(Checkpoint(self._identity, ensemble))


def _difference(name: str, old: object, new: object) -> str:
    """Names that start with "the" are of digests, which mean nothing to a user."""
    return f"{name} differs" if name.startswith("the ") else f"{name} was {old!r} and is now {new!r}"
