"""Leaving unopened the Parquet files whose ``key=value`` folders fail a filter."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from dboost.storage.sources.core.batches import Batches
from dboost.storage.sources.core.bounds import Scope
from dboost.storage.sources.core.flat_schema import FieldPath, FlatSchema
from dboost.storage.sources.core.part_bounds import bounds_of
from dboost.storage.sources.core.pieces import Entry, FilePiece, Part
from dboost.storage.sources.parquet.reader import open_files
from dboost.training.protocol.source import ReadLimits, Source


@dataclass(frozen=True, eq=False)
class _UnopenedFile(FilePiece):
    """A file of which only the folders are known."""

    def read(self, paths: Sequence[FieldPath], start: int, stop: int, limits: ReadLimits) -> Batches:
        raise AssertionError(f"{self.name} was not opened.")


def open_needed_files(
    entries: Sequence[Entry], scope: Scope, source_of: Callable[[list[Part]], Source]
) -> Source:
    """Open the files that may hold rows in the scope. `source_of` joins parts, and adds the folders' columns."""
    no_columns = FlatSchema({})
    stand_ins = [Part(_UnopenedFile(entry.location), no_columns, 0, 1, entry=entry) for entry in entries]
    folders = source_of(stand_ins)
    keys = [column for column in folders.columns if scope.wants([column.name])]
    is_needed = scope.may_pass(bounds_of(folders, keys)[1], len(entries))
    is_needed[0] |= not is_needed.any()  # One file shows the columns, even if no row passes.
    opened = open_files([entry for entry, needed in zip(entries, is_needed, strict=True) if needed], scope)
    stored = {name.lower() for layout in {part.layout for part in opened} for name in layout.leaves}
    in_folders = {column.name.lower() for column in keys}
    # A column in the files overrides a folder of its name. One that these files lack may be in the others.
    if not is_needed.all() and (stored & in_folders or scope.names - stored - in_folders):
        return source_of(open_files(entries, scope))
    # The other files stay, with no rows, because the names of all folders decide the types of their columns.
    parts = iter(opened)
    pairs = zip(stand_ins, is_needed, strict=True)
    return source_of([next(parts) if needed else replace(part, stop=0) for part, needed in pairs])
