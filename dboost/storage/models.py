"""Saving and loading model files. docs/model-format.md describes them."""

import json
from typing import Any

from dboost.errors import ModelError, ParameterError
from dboost.model.digest import DIGEST, digest_matches, with_digest
from dboost.model.document import check_format, from_document, to_document
from dboost.model.ensemble import Ensemble
from dboost.model.importing import Names, import_model
from dboost.storage.locations import Location
from dboost.storage.outputs.files import write_whole
from dboost.storage.sources.files.listing import missing_path


def save_model(ensemble: Ensemble, location: Location) -> None:
    write_whole(location, with_digest(to_document(ensemble)))


def load_model(location: Location, names: Names) -> Ensemble:
    """Read a model of ours, or of another library, whose columns and classes `names` may give."""
    if (content := _read(location)) is None:
        raise missing_path(location)
    try:
        document, fault = _parse(content, location), None
    except ModelError as error:
        document, fault = None, error
    if imported := import_model(content, document, location.name, names):
        return imported
    if fault:
        raise fault
    if names != Names():
        raise ParameterError("feature_names, target and classes are for the models of XGBoost and LightGBM.")
    check_format(document, location.name)
    # Version 1 had no digest. Damage may hit the version or the digest's key, so either one brings the check.
    if (document["version"] > 1 or DIGEST in document) and not digest_matches(content):
        raise ModelError(f"{location.name} is damaged, or was edited: its digest does not match.")
    return from_document(document, location.name)


def read_json(location: Location) -> tuple[bytes, Any] | None:
    """Return a file's bytes and the document in them, or None if there is no such file."""
    return None if (content := _read(location)) is None else (content, _parse(content, location))


def _read(location: Location) -> bytes | None:
    try:
        return location.read_bytes()
    except FileNotFoundError:
        return None
    except location.failures as error:
        raise ModelError(f"Cannot read {location.name}: {location.explain(error)}") from None


def _parse(content: bytes, location: Location) -> Any:
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{location.name} is damaged, or not a file of dboost's: {error}") from None
