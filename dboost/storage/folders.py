"""A folder of Parquet files that workers write and the caller then publishes, whole or not at all."""

import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from dboost.errors import StorageError
from dboost.storage.outputs import MARKER, hidden_sibling, replace_folder, write_whole, writing
from dboost.storage.sources.locations import Location

_ROW_GROUP_BYTES = 4 * 2**20

Files = list[tuple[int, str]]
"""Each file's first row, and its name in the draft."""


@dataclass(frozen=True)
class Draft:
    """A hidden folder beside `out`. A lost worker may leave files in it, or finish one later."""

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

    def publish(self, files: Sequence[tuple[int, str]]) -> None:
        """Put a folder of just these files, named for their first rows, in the place of `out`."""
        filesystem, final = self.out.filesystem, self.folder.child("final")
        write_whole(final.child(MARKER), b"", named=self.out)
        with writing(self.out):
            filesystem.invalidate_cache()
            for first_row, name in files:
                filesystem.mv(
                    self.folder.child(name).path, final.child(f"{self.stem}-{first_row:015d}.parquet").path
                )
            self.check_replaceable()
            replace_folder(final, self.out)

    def check_replaceable(self) -> None:
        """An earlier run's files can go, because they can be made again."""
        filesystem, path = self.out.filesystem, self.out.path
        filesystem.invalidate_cache()
        if self.overwrite or not filesystem.exists(path):
            return
        ours = re.compile(rf"{self.stem}-\d{{15}}\.parquet|_{self.stem}\.json|{MARKER}")
        names = [name.rstrip("/").rpartition("/")[2] for name in filesystem.ls(path, detail=False)]
        if not filesystem.isdir(path) or not all(map(ours.fullmatch, names)):
            raise StorageError(
                f"{self.out.name} holds other data. Choose another folder, or replace it with --overwrite."
            )


@contextmanager
def drafting(out: Location, stem: str, overwrite: bool = False) -> Iterator[Draft]:
    draft = Draft(hidden_sibling(out), out, stem, overwrite)
    with writing(out):
        draft.check_replaceable()
    try:
        write_whole(draft.folder.child(MARKER), b"", named=out)
        yield draft
    finally:
        with suppress(OSError):
            out.filesystem.rm(draft.folder.path, recursive=True)


def _row_groups(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.Table]:
    group, size = [], 0
    for batch in batches:
        group.append(batch)
        if (size := size + batch.nbytes) >= _ROW_GROUP_BYTES:
            yield pa.Table.from_batches(group)
            group, size = [], 0
    if group:
        yield pa.Table.from_batches(group)
