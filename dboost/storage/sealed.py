"""JSON files that only dboost writes, with a version and a digest that shows any damage."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

from dboost.errors import ModelError
from dboost.storage.locations import Location
from dboost.storage.models import read_json
from dboost.storage.outputs.files import write_whole


def _text(content: Any) -> str:
    return json.dumps(content, separators=(",", ":"))


def digest_of(content: Any) -> str:
    return hashlib.sha256(_text(content).encode()).hexdigest()


@dataclass(frozen=True)
class Seal:
    format: str
    version: int

    def write(self, location: Location, content: dict[str, Any]) -> None:
        text = _text(content)
        digest = hashlib.sha256(text.encode()).hexdigest()
        head = {"format": self.format, "version": self.version, "sha256": digest}
        write_whole(location, f'{_text(head)[:-1]},"content":{text}}}'.encode())

    def read(self, location: Location) -> dict[str, Any] | None:
        """Return the checked content, or None if there is no such file."""
        if (found := read_json(location)) is None:
            return None
        _, document = found
        if not isinstance(document, dict) or document.get("format") != self.format:
            raise ModelError(f"{location.name} is not a {self.format} file.")
        if document.get("version") != self.version:
            raise ModelError(
                f"{location.name} has format version {document.get('version')!r}, and this dboost reads "
                f"{self.version}. Upgrade dboost."
            )
        content = document.get("content")
        if not isinstance(content, dict) or document.get("sha256") != digest_of(content):
            raise ModelError(
                f"{location.name} is damaged: its digest does not match. Delete it to start afresh."
            )
        return content
