"""Recognising an Iceberg table's folder, and finding its current metadata file without a catalog."""

import re
from collections.abc import Sequence
from typing import Any

from dboost.errors import DataError, import_extra
from dboost.storage.locations import Location
from dboost.storage.sources.core.bounds import Scope
from dboost.storage.sources.core.pieces import Entry, Part, StoredFormat
from dboost.storage.sources.tables.snapshot import WHOLE_TABLE_ADVICE

_FOLDER, _HINT = "metadata", "version-hint.text"
_ENDINGS = (".metadata.json", ".metadata.json.gz")


def open_object(table: Any, location: Location, scope: Scope) -> list[Part]:
    """Open a PyIceberg table at the snapshot that it has loaded, unless the scope names another."""
    return list(_reader(location).open_table(table.metadata, location, scope))


def _reader(location: Location) -> Any:
    import_extra("pyiceberg", "iceberg", f"{location.name} is an Iceberg table")
    from dboost.storage.sources.tables.iceberg import reader

    return reader


def _is_table(folder: Location, names: frozenset[str] | None) -> bool:
    if _FOLDER not in (names or ()):
        return False
    return any(
        path.endswith(_ENDINGS) for path in folder.filesystem.ls(folder.child(_FOLDER).path, detail=False)
    )


def _current_metadata(table: Location) -> Location:
    """Return the file with the highest number, or the one that the hint names in full."""
    folder = table.child(_FOLDER)
    with table.reading("an Iceberg table"):
        names = folder.child_names()
        hint = folder.child(_HINT).read_bytes().decode().strip() if _HINT in names else ""
    by_number: dict[int, list[str]] = {}
    for name in sorted(name for name in names if name.endswith(_ENDINGS)):
        if hint in (name, name.removesuffix(_ENDINGS[0])):
            return folder.child(name)
        if number := re.match(r"v?(\d+)[-.]", name):
            by_number.setdefault(int(number[1]), []).append(name)
    # Two last files are of rival commits. Two first files are of a table that was dropped and made again.
    if not by_number or len(last := by_number[max(by_number)]) > 1 or len(by_number.get(0, ())) > 1:
        raise DataError(
            f"Only its catalog knows which file in {folder.name} describes the Iceberg table now. "
            "Pass the table that PyIceberg loads from the catalog, or the path of that metadata file."
        )
    return folder.child(last[0])


def _open(table: Location, metadata: Location, scope: Scope) -> list[Part]:
    reader = _reader(table)
    return list(reader.open_table(reader.read_metadata(metadata), table, scope))


def _open_folders(entries: Sequence[Entry], scope: Scope) -> list[Part]:
    return [part for x in entries for part in _open(x.location, _current_metadata(x.location), scope)]


def _open_metadata_files(entries: Sequence[Entry], scope: Scope) -> list[Part]:
    return [part for x in entries for part in _open(x.location.parent.parent, x.location, scope)]


FORMAT = StoredFormat.with_scope(
    _is_table,
    _open_folders,
    advice_for_fragments=WHOLE_TABLE_ADVICE,
    log_folder=_FOLDER,
)
METADATA_FILE = StoredFormat.with_scope(
    lambda location, names: names is None and location.path.endswith(_ENDINGS), _open_metadata_files
)
