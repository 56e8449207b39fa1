"""Table formats that dboost has no reader for. Their folders keep dead files, so they are refused."""

import json
import re
from collections.abc import Callable, Sequence

from dboost.errors import DataError
from dboost.storage.locations import Location
from dboost.storage.sources.core.pieces import Entry, Part, StoredFormat

_HIVE_TRANSACTION = re.compile(r"(base_\d{7,}|(delete_)?delta_\d{7,}_\d{7,}(_\d+)?)(_v\d+)?")
_DATABRICKS_TRANSACTION = re.compile(r"-tid-(\d+)-")


def _is_paimon(folder: Location, names: frozenset[str]) -> bool:
    first_schema = folder.child("schema/schema-0").path
    return {"manifest", "schema", "snapshot"} <= names and folder.filesystem.exists(first_schema)


def _is_transactional_hive(folder: Location, names: frozenset[str]) -> bool:
    """Look for two or more base or delta folders, because a lone one makes no other out of date."""
    return sum(1 for name in names if name[:1] in "bd" and _HIVE_TRANSACTION.fullmatch(name)) > 1


def _has_dead_databricks_files(folder: Location, names: frozenset[str]) -> bool:
    """Databricks marks the start and the commit of each write, and a commit lists the files that it removes."""
    commits = [name for name in names if name.startswith("_committed_")]
    started = {name.removeprefix("_started_") for name in names if name.startswith("_started_")}
    unfinished = started - {name.removeprefix("_committed_") for name in commits}
    if not commits and not unfinished:
        return False
    writes = {match[1] for name in names if (match := _DATABRICKS_TRANSACTION.search(name))}
    if writes & unfinished:
        return True
    return len(writes) > 1 and any(
        names.intersection(json.loads(folder.child(name).read_bytes()).get("removed", ())) for name in commits
    )


def _refused(kind: str, tool: str, recognises: Callable[[Location, frozenset[str]], bool]) -> StoredFormat:
    advice = f"Export its current rows to plain Parquet with {tool}, and pass that."

    def refuse(entries: Sequence[Entry]) -> list[Part]:
        raise DataError(
            f"{entries[0].location.name} is {kind}, whose folder keeps deleted or uncommitted rows. {advice}"
        )

    return StoredFormat(lambda location, names: bool(names and recognises(location, names)), refuse, advice)


FORMATS = (
    _refused("a Hudi table", "Spark", lambda _, names: ".hoodie" in names),
    _refused("the output of a Spark stream", "Spark", lambda _, names: "_spark_metadata" in names),
    _refused("a Paimon table", "Spark or Flink", _is_paimon),
    _refused("a transactional Hive table", "Hive", _is_transactional_hive),
    _refused("the output of several Databricks writes", "Databricks", _has_dead_databricks_files),
)
