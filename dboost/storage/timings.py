"""How long a fit's phases took. They lie beside the model file, so that equal models stay equal files."""

import json
from collections.abc import Mapping
from contextlib import suppress

from dboost.model.ensemble import Ensemble
from dboost.storage.locations import Location
from dboost.storage.outputs.files import write_whole
from dboost.storage.sealed import digest_of

_FORMAT = {"format": "dboost-times", "version": 1}


def timings_file(model: Location) -> Location:
    return model.at(f"{model.path.removesuffix('.json')}.times.json")


def _header(ensemble: Ensemble) -> dict[str, object]:
    """Identify the fit that the times belong to, because the model file may since have been replaced."""
    last_tree = ensemble.rounds[-1][-1]
    values = last_tree.nodes["value"] if last_tree.vectors is None else last_tree.vectors[:, 0]
    return _FORMAT | {"model": digest_of([dict(ensemble.parameters), values.tolist()])}


def save_timings(model: Location, ensemble: Ensemble, seconds: Mapping[str, float]) -> None:
    write_whole(timings_file(model), json.dumps(_header(ensemble) | {"seconds": seconds}, indent=1).encode())


def load_timings(model: Location, ensemble: Ensemble) -> dict[str, float]:
    """Return each phase's seconds, or nothing if the file is missing, damaged or another model's."""
    with suppress(model.failures), suppress(AttributeError, LookupError, TypeError, ValueError):
        fields = json.loads(timings_file(model).read_bytes())
        seconds = fields.pop("seconds")
        if fields == _header(ensemble):
            return {phase: float(x) for phase, x in seconds.items()}
    return {}
