"""Model files."""

import json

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
        content = location.read_bytes()
    except FileNotFoundError:
        raise missing_path(location) from None
    except location.failures as error:
        raise ModelError(f"Cannot read {location.name}: {location.explain(error)}") from None
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{location.name} is damaged, or not a dboost model: {error}") from None
    return from_document(document, location.name)
