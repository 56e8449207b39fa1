"""Checkpoint files. docs/model-format.md describes them."""

from dataclasses import dataclass

from dboost.errors import ModelError
from dboost.model.document import from_document, to_document
from dboost.storage.locations import Location
from dboost.storage.outputs.files import check_writable
from dboost.storage.outputs.footprint import Footprint
from dboost.storage.sealed import Seal
from dboost.training.driver.checkpoints import Checkpoint

_SEAL = Seal("dboost-checkpoint", 1)


@dataclass(frozen=True)
class CheckpointFolder:
    folder: Location

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def _file(self) -> Location:
        return self.folder.child("checkpoint.json")

    def check(self, footprint: Footprint) -> None:
        """Refuse a folder that lies among the job's data or cannot be written."""
        for folder in (self, self.within("fold-1")):  # Cross-validation saves in subfolders.
            footprint.check_output(folder._file)
        check_writable(self._file)

    def load(self) -> Checkpoint | None:
        if (content := _SEAL.read(self._file)) is None:
            return None
        if not isinstance(content.get("identity"), dict):
            raise ModelError(f"{self._file.name} is damaged: it does not say which job it is of.")
        ensemble = from_document(content.get("model"), self._file.name)
        return Checkpoint(content["identity"], ensemble, bool(content.get("start_competes"))).upgraded()

    def save(self, checkpoint: Checkpoint) -> None:
        content = {"identity": checkpoint.identity, "start_competes": checkpoint.start_competes}
        _SEAL.write(self._file, content | {"model": to_document(checkpoint.ensemble)})

    def within(self, name: str) -> "CheckpointFolder":
        return CheckpointFolder(self.folder.child(name))
