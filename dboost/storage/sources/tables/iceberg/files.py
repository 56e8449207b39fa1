"""Lending the user's file system to PyIceberg, and reading the files that list deleted rows."""

import io
from array import array
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.io import FileIO, InputFile
from pyiceberg.table.deletion_vector import deletion_vectors_from_puffin_file
from pyiceberg.table.puffin import PuffinFile
from pyroaring import BitMap64

from dboost.storage.locations import Location

_REMEMBERED_DELETE_FILES = 32


class WholeFile(InputFile):
    """A file that is fetched in one request."""

    def __init__(self, file: Location) -> None:
        super().__init__(file.name)
        self._file = file

    def __len__(self) -> int:
        return int(self._file.filesystem.size(self._file.path))

    def exists(self) -> bool:
        return bool(self._file.filesystem.exists(self._file.path))

    def open(self, seekable: bool = True) -> Any:
        with self._file.reading("a part of an Iceberg table"):
            return io.BytesIO(self._file.read_bytes())


class TableFiles(FileIO):
    """The files of one table, to read only. If the table was copied, its copy's files stand for the original's."""

    def __init__(self, table: Location, written_at: str) -> None:
        super().__init__()
        self._table, self._written_at = table, written_at.rstrip("/") + "/"

    def locate(self, address: str) -> Location:
        if address.startswith(self._written_at):
            return self._table.child(address.removeprefix(self._written_at))
        return self._table.at(self._table.filesystem._strip_protocol(address))

    def new_input(self, location: str) -> WholeFile:
        return WholeFile(self.locate(location))

    def new_output(self, location: str) -> NoReturn:
        raise PermissionError("dboost does not write to tables.")

    def delete(self, location: Any) -> NoReturn:
        raise PermissionError("dboost does not write to tables.")


class DeleteFiles:
    """Reads delete files. One may serve many data files, so the latest few are remembered, but never pickled."""

    def __init__(self) -> None:
        self._read = lru_cache(_REMEMBERED_DELETE_FILES)(_read_delete_file)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return DeleteFiles, ()

    def deleted_from(self, data_file: str, delete_files: Sequence[Location]) -> BitMap64:
        deleted = BitMap64()
        for file in delete_files:
            deleted |= self._read(file).get(data_file, BitMap64())
        return deleted


def _read_delete_file(file: Location) -> Mapping[str, BitMap64]:
    """Return the deleted positions by the address of their data file, from Parquet or from Puffin."""
    deleted: dict[str, BitMap64] = {}

    def add(data_file: str, positions: Any) -> None:
        words = array("Q", np.asarray(positions, np.uint64).tobytes())
        deleted.setdefault(data_file, BitMap64()).update(words)

    with file.reading("a list of deleted rows"):
        if (content := file.read_bytes()).startswith(b"PFA1"):
            for vector in deletion_vectors_from_puffin_file(PuffinFile(content)):
                add(vector.referenced_data_file, vector.to_vector())
            return deleted
        listing = pq.ParquetFile(pa.BufferReader(content))
        for batch in listing.iter_batches(columns=["file_path", "pos"], use_threads=False):
            groups = pa.table(batch).group_by("file_path", use_threads=False).aggregate([("pos", "list")])
            for data_file, positions in zip(groups["file_path"], groups["pos_list"], strict=True):
                add(data_file.as_py(), positions.values)
    return deleted
