"""Saving and loading model files. docs/model-format.md describes them."""

import json
from typing import Any

from dboost.errors import ModelError
from dboost.model.digest import DIGEST, digest_matches, with_digest
from dboost.model.document import check_format, from_document, to_document
from dboost.model.ensemble import Ensemble
from dboost.storage.locations import Location
from dboost.storage.outputs.files import write_whole
from dboost.storage.sources.files.listing import missing_path


def save_model(ensemble: Ensemble, location: Location) -> None:
    write_whole(location, with_digest(to_document(ensemble)))


def load_model(location: Location) -> Ensemble:
    if (found := read_json(location)) is None:
        raise missing_path(location)
    content, document = found
    check_format(document, location.name)
    # Version 1 had no digest. Damage may hit the version or the digest's key, so either one brings the check.
    if (document["version"] > 1 or DIGEST in document) and not digest_matches(content):
        raise ModelError(f"{location.name} is damaged, or was edited: its digest does not match.")
    return from_document(document, location.name)


def read_json(location: Location) -> tuple[bytes, Any] | None:
    """Return a file's bytes and the document in them, or None if there is no such file."""
    try:
        content = location.read_bytes()
    except FileNotFoundError:
        return None
    except location.failures as error:
        raise ModelError(f"Cannot read {location.name}: {location.explain(error)}") from None
    try:
        return content, json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{location.name} is damaged, or not a file of dboost's: {error}") from None
