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
        location.filesystem.invalidate_cache(location.path)
        return json.loads(location.filesystem.cat_file(location.path))
    except FileNotFoundError:
        raise
    except OSError as error:
        raise ModelError(f"Cannot read {location.name}: {location.explain(error)}") from None
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{location.name} is damaged, or not a file of dboost's: {error}") from None
