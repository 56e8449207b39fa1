"""Model files."""

import json
from typing import Any

from dboost.errors import ModelError
from dboost.model.document import from_document, to_document
from dboost.model.ensemble import Ensemble
from dboost.storage.outputs import write_whole
from dboost.storage.sources.listing import missing_path
from dboost.storage.sources.locations import Location


def save_model(ensemble: Ensemble, location: Location) -> None:
    write_whole(location, json.dumps(to_document(ensemble), allow_nan=False, separators=(",", ":")).encode())


def load_model(location: Location) -> Ensemble:
    try:
        return from_document(read_json(location), location.name)
    except FileNotFoundError:
        raise missing_path(location) from None


def read_json(location: Location) -> Any:
    """Raises FileNotFoundError as it is."""
    try:
        content = location.read_bytes()
    except FileNotFoundError:
        raise
    except location.failures as error:
        raise ModelError(f"Cannot read {location.name}: {location.explain(error)}") from None
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{location.name} is damaged, or not a file of dboost's: {error}") from None
