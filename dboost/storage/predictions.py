"""Predictions as a folder of Parquet files, which workers write and the caller then publishes."""

import re
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain

import pyarrow as pa
import pyarrow.parquet as pq

from dboost.errors import ParameterError, StorageError
from dboost.kernels.jit import Array
from dboost.learning.scratch import Scratch
from dboost.model.ensemble import Ensemble
from dboost.model.predictor import Predictor
from dboost.model.values import arrow_of, take
from dboost.storage.outputs import hidden_sibling, write_whole, writing
from dboost.storage.sources.locations import Location
from dboost.training.shard import SCORED, Batches, Shard, Share

_MARKER = "_SUCCESS"
_OUR_FILES = re.compile(rf"predictions-\d{{15}}\.parquet|{_MARKER}")
_ROW_GROUP_BYTES = 4 * 2**20

Written = tuple[list[tuple[int, str]], Counter[str]]


def prediction_columns(ensemble: Ensemble) -> list[str]:
    classes = ensemble.target.classes
    if classes is None and ensemble.outputs > 1:
        is_quantile = ensemble.parameters.get("objective") == "quantile"
        return [
            f"prediction_{x}"
            for x in (ensemble.parameters["quantile"] if is_quantile else range(ensemble.outputs))
        ]
    return ["prediction", *(f"probability_{value}" for value in (classes and classes.values) or ())]


def _prediction_arrays(ensemble: Ensemble, scores: Array, classes: pa.Array | None) -> list[pa.Array]:
    response = ensemble.respond(scores)
    decided = [] if classes is None else [take(classes, response.argmax(axis=0))]
    return [*decided, *map(arrow_of, response)]


@dataclass(frozen=True)
class WritePredictions:
    """Replies with each file's first row and name, and the counts of unknown categories.

    A lost worker may leave files behind, or finish one later, so only those in the reply are published.
    """

    predictor: Predictor
    classes: pa.Array | None
    keep: pa.Schema
    folder: Location

    @classmethod
    def of(cls, ensemble: Ensemble, keep: pa.Schema, folder: Location) -> "WritePredictions":
        if clashes := set(keep.names) & set(prediction_columns(ensemble)):
            raise ParameterError(f"Cannot keep {min(clashes)!r}: the output has a column of that name.")
        classes = ensemble.classes
        return cls(Predictor(ensemble), None if classes is None else pa.array(classes), keep, folder)

    def answer(self, shard: Shard) -> Written | None:
        return shard.scan(shard.parts_of(SCORED), [*self.predictor.columns, *self.keep.names], self._write)

    def _write(self, share: Share, batches: Batches, _: Scratch) -> Written:
        unseen = Counter[str]()
        tables = _row_groups(self._outputs(batches, unseen))
        first, filesystem = next(tables), self.folder.filesystem
        with writing(self.folder):
            if not filesystem.exists(self.folder.child(_MARKER).path):
                raise FileNotFoundError(
                    "a worker cannot see it. Use a shared file system or an object store."
                )
            path = self.folder.child(name := uuid.uuid4().hex).path
            repetitive = [*self.keep.names, "prediction"] if self.classes is not None else self.keep.names
            with (
                filesystem.open(path, "wb") as file,
                pq.ParquetWriter(file, first.schema, use_dictionary=repetitive) as writer,
            ):
                for table in chain([first], tables):
                    writer.write_table(table)
        return [(share.first_row, name)], unseen

    def _outputs(self, batches: Batches, unseen: Counter[str]) -> Iterator[pa.RecordBatch]:
        ensemble = self.predictor.ensemble
        names = [*self.keep.names, *prediction_columns(ensemble)]
        for _, batch, scores in (
            part for _, rows in batches for part in self.predictor.score_batch(rows, unseen)
        ):
            kept = [batch[field.name].cast(field.type) for field in self.keep]
            yield pa.RecordBatch.from_arrays(
                [*kept, *_prediction_arrays(ensemble, scores, self.classes)], names
            )


def _row_groups(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.Table]:
    group, size = [], 0
    for batch in batches:
        group.append(batch)
        if (size := size + batch.nbytes) >= _ROW_GROUP_BYTES:
            yield pa.Table.from_batches(group)
            group, size = [], 0
    if group:
        yield pa.Table.from_batches(group)


@dataclass(frozen=True)
class Draft:
    """A hidden folder for workers to write in."""

    folder: Location
    out: Location
    overwrite: bool

    def publish(self, files: Sequence[tuple[int, str]]) -> None:
        """Put a folder of just these files, named for their first rows, in the place of `out`."""
        filesystem, final = self.out.filesystem, self.folder.child("final")
        write_whole(final.child(_MARKER), b"", named=self.out)
        with writing(self.out):
            filesystem.invalidate_cache()
            for first_row, name in files:
                filesystem.mv(
                    self.folder.child(name).path, final.child(f"predictions-{first_row:015d}.parquet").path
                )
            _check_replaceable(self.out, self.overwrite)
            _swap(final, self.out)


@contextmanager
def drafting(out: Location, overwrite: bool) -> Iterator[Draft]:
    draft = Draft(hidden_sibling(out), out, overwrite)
    with writing(out):
        _check_replaceable(out, overwrite)
    try:
        write_whole(draft.folder.child(_MARKER), b"", named=out)
        yield draft
    finally:
        with suppress(OSError):
            out.filesystem.rm(draft.folder.path, recursive=True)


def _check_replaceable(out: Location, overwrite: bool) -> None:
    """An earlier run's predictions can go, because they can be made again."""
    out.filesystem.invalidate_cache()
    if overwrite or not out.filesystem.exists(out.path):
        return
    names = [path.rstrip("/").rpartition("/")[2] for path in out.filesystem.ls(out.path, detail=False)]
    if not out.filesystem.isdir(out.path) or not all(map(_OUR_FILES.fullmatch, names)):
        raise StorageError(
            f"{out.name} holds other data. Choose another folder, or replace it with --overwrite."
        )


def _swap(staging: Location, out: Location) -> None:
    filesystem, old = out.filesystem, hidden_sibling(out)
    if replacing := filesystem.exists(out.path):
        filesystem.mv(out.path, old.path, recursive=True)
    filesystem.mv(staging.path, out.path, recursive=True)
    if replacing:
        filesystem.rm(old.path, recursive=True)
