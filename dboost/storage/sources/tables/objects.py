"""The table objects of deltalake and PyIceberg. Each stands for the files of the version that it has loaded."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from dboost.storage.locations import Location
from dboost.storage.sources.core.bounds import Scope
from dboost.storage.sources.core.pieces import Entry, Part, StoredFormat
from dboost.storage.sources.files.listing import Match
from dboost.storage.sources.memory.frames import is_instance
from dboost.storage.sources.tables import delta
from dboost.storage.sources.tables.iceberg import finding as iceberg

# These are the names that both libraries have for the options of s3fs, less their prefixes.
_S3_OPTIONS = {
    "access_key_id": "key",
    "secret_access_key": "secret",
    "session_token": "token",
    "token": "token",
    "endpoint": "endpoint_url",
    "endpoint_url": "endpoint_url",
    "profile": "profile",
    "profile_name": "profile",
}


def is_table(data: object) -> bool:
    return is_instance("deltalake", "DeltaTable", data) or is_instance("pyiceberg.table", "Table", data)


def find_table(table: Any, storage_options: Mapping[str, Any] | None) -> Match:
    """Return the table's folder, and a format that opens it. Without options, the table's own for S3 are used."""
    open_object: Callable[[Any, Location, Scope], list[Part]]
    if is_instance("deltalake", "DeltaTable", table):
        known, open_object, url = delta.FORMAT, delta.open_object, unquote(table.table_uri)
        own = {name.lower().removeprefix("aws_"): x for name, x in (table._storage_options or {}).items()}
    else:
        known, open_object, url = iceberg.FORMAT, iceberg.open_object, table.location()
        # Other properties, such as `token`, are the catalog's. Those for S3 override those for all of AWS.
        own = {
            name.removeprefix(prefix).replace("-", "_"): value
            for prefix in ("client.", "s3.")
            for name, value in table.io.properties.items()
            if name.startswith(prefix)
        }
    if storage_options is None and url.startswith(("s3://", "s3a://")):
        storage_options = _s3_options(own)
    location = Location.parse(url.rstrip("/"), storage_options)
    bound: StoredFormat = replace(known, open_scoped=lambda _, scope: open_object(table, location, scope))
    return bound, Entry(location, location.path)


def _s3_options(own: Mapping[str, Any]) -> dict[str, Any]:
    options: dict[str, Any] = {ours: own[name] for name, ours in _S3_OPTIONS.items() if own.get(name)}
    if region := own.get("region") or own.get("default_region"):
        options["client_kwargs"] = {"region_name": region}
    if "true" in (str(own.get(name)).lower() for name in ("anonymous", "skip_signature")):
        options["anon"] = True
    return options
