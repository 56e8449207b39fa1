"""Which date columns a fit may take calendar features from, and their zones."""

from dboost.errors import DataError, ParameterError
from dboost.model.values import Family
from dboost.model.zones import Zone, zone_named
from dboost.params import TreeParams
from dboost.training.dataset.schema import Roles, Schema
from dboost.training.protocol.source import Source, natural_key


def calendar_zones(params: TreeParams, source: Source, roles: Roles) -> dict[str, Zone]:
    """Look the zones up on the caller, so that no worker needs a time zone database.

    Categories have no calendar. A monotone constraint could not hold for parts that start again in each cycle.
    """
    schema = Schema(source)
    dates = {name for name, family in roles.inputs.items() if family is Family.INSTANT}
    if isinstance(params.calendar, tuple):
        for name in params.calendar:
            if not schema.expand([name], "calendar column") & dates:
                raise ParameterError(f"calendar names {name!r}, which is not a feature that holds dates.")
        dates &= schema.expand(params.calendar, "calendar column")
    dates -= {*roles.categorical, *(params.monotone_constraints or ())}
    return {name: _zone_of(schema, name) for name in sorted(dates, key=natural_key) if params.calendar}


def _zone_of(schema: Schema, column: str) -> Zone:
    name = getattr(schema.one(column, "feature").type, "tz", None)
    if (zone := zone_named(name)) is None:
        raise DataError(
            f"Column {column!r} is in the time zone {name!r}, which this machine does not know. "
            "Install or upgrade tzdata, or give calendar=False."
        )
    return zone
