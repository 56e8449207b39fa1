"""Saving a fit as it goes, and deciding whether a saved one is this one."""

import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol

from dboost.errors import ModelError, ParameterError, StorageError
from dboost.learning.classes import labels_of
from dboost.model.ensemble import Ensemble
from dboost.training.driver.defaults import FIRST_RELEASE
from dboost.training.protocol.partition import TRAIN

logger = logging.getLogger("dboost")

OWN_SETTINGS = "the configuration of your objective or metric"
"""An entry of the identity that the first release did not record, and that its checkpoints cannot check."""
_LEAST_SECONDS, _MOST_TIME_SAVING = 2.0, 0.02


@dataclass(frozen=True)
class Checkpoint:
    identity: Mapping[str, Any]
    """Everything that decides the model, as JSON values under names that an error message can show."""
    ensemble: Ensemble
    start_competes: bool = False
    """Whether the history has this fit's scores of its init_model, which is then a candidate for the best round."""

    def upgraded(self) -> "Checkpoint":
        """Spell out what a checkpoint of the first release implies, so that the call that made it resumes it."""
        identity, ensemble = self.identity, self.ensemble
        if ensemble.setup:
            return self
        metrics = [name for names in identity.get("eval_metric", {}).values() for name in names]
        had_positive = identity.get("scale_pos_weight", 1) != 1 or "average_precision" in metrics
        positive = labels_of(ensemble.target)[-1] if had_positive and ensemble.outputs == 1 else None
        setup = {"time": identity.get("time"), "categorical": identity.get("the set of categorical columns")}
        implied = {
            "positive_class": positive,
            "calendar": False,
            "aft_distribution": "normal",
            **FIRST_RELEASE,
        }
        return Checkpoint({**implied, **identity}, replace(ensemble, setup=setup))


class CheckpointStore(Protocol):
    @property
    def name(self) -> str: ...

    def load(self) -> Checkpoint | None: ...

    def save(self, checkpoint: Checkpoint) -> None:
        """Replace the saved checkpoint. A failure leaves the old one whole."""

    def within(self, name: str) -> "CheckpointStore": ...


class Saver:
    """Saves a checkpoint every so many rounds, or by default so often that saving takes 2% of the time."""

    def __init__(
        self, store: CheckpointStore, identity: Mapping[str, Any], every: int | None, start_competes: bool
    ) -> None:
        self._start_competes = start_competes
        self._store, self._identity, self._every = store, identity, every
        self._due = time.monotonic() + _LEAST_SECONDS
        self._is_failing = False

    def check(self, found: Checkpoint) -> None:
        """Refuse a checkpoint that is not of this job."""
        names = dict.fromkeys([*(name for name in self._identity if name != OWN_SETTINGS), *found.identity])
        if changed := [name for name in names if self._identity.get(name) != found.identity.get(name)]:
            listed = "; ".join(
                _difference(name, found.identity.get(name), self._identity.get(name)) for name in changed[:3]
            )
            version = found.ensemble.origin and found.ensemble.origin.version
            raise ParameterError(
                f"The checkpoint in {self._store.name} is of another job: {listed}"
                f"{'; and more' * (len(changed) > 3)}. Choose another folder, or delete that one."
                + ("" if version is None else f" Its job read the table as version={version} does.")
            )
        if not self._has_scores(found.ensemble):
            raise ModelError(
                f"The checkpoint in {self._store.name} is damaged: its history lacks scores. "
                "Delete it to start afresh."
            )

    def _has_scores(self, ensemble: Ensemble) -> bool:
        history, wanted = ensemble.history, self._identity["eval_metric"]
        return bool(history.get(TRAIN)) and all(
            name in history.get(dataset, {}) for dataset, names in wanted.items() for name in names
        )

    def save_if_due(self, rounds: int, assemble: Callable[[], Ensemble]) -> None:
        if rounds % self._every == 0 if self._every else time.monotonic() >= self._due:
            started = time.monotonic()
            self.save(assemble())
            ended = time.monotonic()
            self._due = ended + max(_LEAST_SECONDS, (ended - started) / _MOST_TIME_SAVING)

    def save(self, ensemble: Ensemble) -> None:
        """A checkpoint only guards the fit, so one that cannot be written does not end it."""
        try:
            self._store.save(Checkpoint(self._identity, ensemble, self._start_competes))
            self._is_failing = False
        except StorageError as error:
            if not self._is_failing:
                logger.warning("The checkpoint is out of date, but the fit is not affected. %s", error)
            self._is_failing = True


def _difference(name: str, old: object, new: object) -> str:
    """Say how an entry differs. Names that start with "the" hold digests, whose values are not shown."""
    # A schedule of learning rates may be too long to show.
    is_long = any(isinstance(value, list) and len(value) > 20 for value in (old, new))
    if name.startswith("the ") or is_long:
        return f"{name} differs"
    return f"{name} was {old!r} and is now {new!r}"
