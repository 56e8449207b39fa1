"""Model files."""

import json
from typing import Any

from dboost.errors import ModelError
from dboost.model.digest import DIGEST, digest_matches, with_digest
from dboost.model.document import check_format, from_document, to_document
from dboost.model.ensemble import Ensemble
from dboost.storage.outputs.files import write_whole
from dboost.storage.sources.files.listing import missing_path
from dboost.storage.sources.files.locations import Location


def save_model(ensemble: Ensemble, location: Location) -> None:
    write_whole(location, with_digest(to_document(ensemble)))


def load_model(location: Location) -> Ensemble:
    try:
        content = _read(location)
    except FileNotFoundError:
        raise missing_path(location) from None
    check_format(document := _parse(content, location), location.name)
    # Version 1 had no digest. Either sign of a later file is enough, since the damage may be in the other.
    if (document["version"] > 1 or DIGEST in document) and not digest_matches(content):
        raise ModelError(f"{location.name} is damaged, or was edited: its digest does not match.")
    return from_document(document, location.name)


def read_json(location: Location) -> Any:
    """Raises FileNotFoundError as it is."""
    return _parse(_read(location), location)


def _read(location: Location) -> bytes:
    try:
        return location.read_bytes()
    except FileNotFoundError:
        raise
    except location.failures as error:
        raise ModelError(f"Cannot read {location.name}: {location.explain(error)}") from None


def _parse(content: bytes, location: Location) -> Any:
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{location.name} is damaged, or not a file of dboost's: {error}") from None
