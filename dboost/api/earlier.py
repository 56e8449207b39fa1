"""The earlier fits that a call builds on: its `init_model`, and what its checkpoint holds."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from dboost.api.model import as_model
from dboost.errors import ParameterError
from dboost.learning.objectives import more_labels_of, objective_of
from dboost.model.ensemble import Ensemble
from dboost.params import ColumnParams, ResumeParams, TreeParams
from dboost.storage.checkpoints import CheckpointFolder
from dboost.storage.outputs.files import output_location
from dboost.training.driver.checkpoints import Checkpoint
from dboost.training.driver.defaults import DEPENDENT, PENALTIES
from dboost.training.driver.inheritance import inherited_columns, inherited_learning, learning_keywords
from dboost.training.driver.survival import ESTIMATED


@dataclass(frozen=True)
class EarlierFits:
    """The fits that a call builds on. Its own keywords override the checkpoint's, which override `initial`'s."""

    initial: Ensemble | None = None
    checkpoints: CheckpointFolder | None = None
    saved: Checkpoint | None = None
    files: tuple[str, ...] = ()
    """Where the init_model and the checkpoint lie. No output may remove them."""

    @classmethod
    def load(cls, continuing: ResumeParams, storage_options: Any, subfolder: str | None) -> "EarlierFits":
        """Load the init_model and the checkpoint. A call with several fits saves the first in `subfolder`."""
        model = continuing.init_model
        loaded = None if model is None else as_model(model, storage_options)
        initial, files = (loaded.ensemble, tuple(loaded.files)) if loaded else (None, ())
        if continuing.checkpoint is None:
            if continuing.checkpoint_every is not None:
                raise ParameterError("checkpoint_every needs checkpoint, the folder to save in.")
            return cls(initial, files=files)
        checkpoints = CheckpointFolder(folder := output_location(continuing.checkpoint, storage_options))
        saved = (checkpoints.within(subfolder) if subfolder else checkpoints).load()
        return cls(initial, checkpoints, saved, (*files, folder.name))

    def columns(self, given: Mapping[str, Any]) -> ColumnParams:
        saved = self.saved and self.saved.ensemble
        keywords = {} if self.initial is None else inherited_columns(saved or self.initial)
        if saved:
            keywords["max_bins"] = inherited_columns(saved)["max_bins"]
        return ColumnParams(**keywords | ColumnParams.own_keywords(given))

    def more_labels(self, params: TreeParams) -> tuple[str, ...]:
        """The objective's further label columns. A call that names no objective takes over the earlier one's."""
        model = self.saved.ensemble if self.saved else self.initial
        if model and params.objective == "auto":
            return objective_of(model).more_labels
        return more_labels_of(params)

    def inherited(self, features: Collection[str]) -> dict[str, Any]:
        """Return the tree parameters that `initial` passes on."""
        return inherited_learning(self.initial, features) if self.initial else {}

    def recorded(self) -> dict[str, Any]:
        """Return the checkpoint's tree parameters, except for scaled penalties, which differ from fold to fold."""
        if self.saved is None:
            return {}
        scaled = set(PENALTIES).intersection(self.saved.ensemble.setup.get("derived", ()))
        scaled.update(ESTIMATED)  # These differ too, and each fit takes them from its own checkpoint.
        return {name: x for name, x in learning_keywords(self.saved.identity).items() if name not in scaled}

    def derived(self, chosen: Collection[str]) -> tuple[str, ...]:
        """Return the parameters with a derived default that neither this call nor the checkpoint's call has set."""
        at_first = self.saved.ensemble.setup.get("derived", DEPENDENT) if self.saved else DEPENDENT
        return tuple(name for name in DEPENDENT if name in at_first and name not in chosen)
