"""A folder of Parquet files that workers write and the caller then publishes, whole or not at all."""

import os
import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from dboost.errors import StorageError
from dboost.storage.locations import Location
from dboost.storage.outputs.files import MARKER, writing
from dboost.storage.outputs.footprint import Footprint
from dboost.storage.outputs.partials import heartbeat, partial_beside, remove, remove_abandoned
from dboost.storage.outputs.permissions import make_folder_as_private_as
from dboost.storage.outputs.replacement import must_stay, obstacle_to_removal, replace_folder, replaced_names

_ROW_GROUP_BYTES = 4 * 2**20

Files = list[tuple[int, str]]
"""This lists each file's first row and its name in the draft."""


@dataclass(frozen=True)
class Draft:
    """The hidden folder that workers write to. It may also get files from lost workers, which are ignored."""

    folder: Location
    out: Location
    stem: str
    overwrite: bool

    def write(self, first_row: int, batches: Iterator[pa.RecordBatch], **options: Any) -> Files:
        """Write one file, from a worker. `options` are those of Arrow's writer."""
        tables, filesystem = _row_groups(batches), self.folder.filesystem
        first, name = next(tables), uuid.uuid4().hex
        with writing(self.out):
            if not filesystem.exists(self.folder.child(MARKER).path):
                raise FileNotFoundError(
                    "a worker cannot see it. Use a shared file system or an object store."
                )
            with (
                filesystem.open(self.folder.child(name).path, "wb") as file,
                pq.ParquetWriter(file, first.schema, **options) as writer,
            ):
                for table in chain([first], tables):
                    writer.write_table(table)
        return [(first_row, name)]

    def publish(self, files: Sequence[tuple[int, str]], empty_files: Sequence[str] = ()) -> None:
        """Put a folder of just these files, named for their first rows, in the place of `out`."""
        final = self.folder.child("final")
        with writing(self.out):
            for name in (MARKER, *empty_files):
                _touch(final.child(name))
            for first_row, name in files:
                _move(self.folder.child(name), final.child(_file_name(self.stem, first_row)))
            self.check_replaceable()
            replace_folder(final, self.out)

    def check_replaceable(self) -> None:
        """Raise unless `out` is absent, holds only an earlier run's files, or may be overwritten."""
        out = self.out
        if not out.filesystem.exists(out.path):
            return
        ours = re.compile(rf"{self.stem}-\d{{15}}\.parquet|_{self.stem}\.json|{MARKER}")
        if out.filesystem.isdir(out.path) and all(map(ours.fullmatch, replaced_names(out))):
            return
        if obstacle := obstacle_to_removal(out):
            raise StorageError(f"{out.name} {obstacle}, so it is never replaced. Choose another folder.")
        if not self.overwrite:
            raise StorageError(
                f"{out.name} holds other data. Choose another folder, or replace it with --overwrite."
            )


def check_apart(out: Location, stem: str, footprint: Footprint) -> None:
    """Refuse an output folder that would remove, or add to, the data that the job reads."""
    footprint.check_output(out, [_file_name(stem, 0)])


@contextmanager
def drafting(out: Location, stem: str, overwrite: bool = False) -> Iterator[Draft]:
    """Yield a draft for `out`, and remove whatever is left of it afterwards."""
    with writing(out):
        folder = partial_beside(out.child(stem) if must_stay(out) else out)
        (draft := Draft(folder, out, stem, overwrite)).check_replaceable()
        for place in (out.parent, out):
            remove_abandoned(place)
    try:
        with writing(out):
            if out.is_local:
                make_folder_as_private_as(out.path, folder.path)
            _touch(folder.child(MARKER))
        with heartbeat(folder):
            yield draft
    finally:
        remove(folder)


def _touch(file: Location) -> None:
    """Make an empty file in a draft. Nobody reads it there, so it need not appear atomically."""
    if file.is_local:
        os.makedirs(file.parent.path, exist_ok=True)
    file.filesystem.pipe_file(file.path, b"")


def _move(file: Location, target: Location) -> None:
    if file.is_local:
        os.rename(file.path, target.path)
    else:  # The `mv` of fsspec would take brackets in the path for a glob.
        file.filesystem.cp_file(file.path, target.path)
        file.filesystem.rm_file(file.path)


def _file_name(stem: str, first_row: int) -> str:
    return f"{stem}-{first_row:015d}.parquet"


def _row_groups(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.Table]:
    group, size = [], 0
    for batch in batches:
        group.append(batch)
        if (size := size + batch.nbytes) >= _ROW_GROUP_BYTES:
            yield pa.Table.from_batches(group)
            group, size = [], 0
    if group:
        yield pa.Table.from_batches(group)
