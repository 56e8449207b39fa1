"""Zarr stores in formats 2 and 3, as folders or zip files."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from dboost.errors import DataError
from dboost.storage.locations import Location
from dboost.storage.sources.core.batches import Batches, reader_bytes, side_by_side
from dboost.storage.sources.core.column_blocks import pack, read_blocks
from dboost.storage.sources.core.flat_schema import FieldPath, FlatSchema, unreadable_leaf
from dboost.storage.sources.core.pieces import Entry, FilePiece, Part, StoredFormat
from dboost.storage.sources.files.stamps import tree_stamp
from dboost.storage.sources.zarr import xarray_store
from dboost.storage.sources.zarr.changes import Watch, unchanged, watch_arrays
from dboost.storage.sources.zarr.columns import describe_plain, describe_variables
from dboost.storage.sources.zarr.grids import Band, Grid, GridColumn, plan_bands
from dboost.storage.sources.zarr.nodes import (
    METADATA_NAMES,
    is_zipped,
    log_absent_chunks,
    members_of,
    open_node,
)
from dboost.storage.sources.zarr.small_arrays import KEPT_BYTES, SmallArrays, size_if_kept
from dboost.training.protocol.source import ReadLimits


@dataclass(frozen=True, eq=False)
class ZarrPiece(FilePiece):
    grid: Grid
    columns: Mapping[str, GridColumn]
    by_xarray: bool
    watches: Mapping[str, Watch]
    small_arrays: SmallArrays | None
    """This is None unless the store is small enough to keep."""

    def fingerprint(self) -> str | None:
        with self.location.reading("Zarr"):
            if self.location.is_web and not is_zipped(self.location):
                return None  # A web server does not list the chunks with their versions.
            return tree_stamp(self.location)

    def read(self, paths: Sequence[FieldPath], start: int, stop: int, limits: ReadLimits) -> Batches:
        budget = reader_bytes(limits)
        columns = [self.columns[path[0]] for path in paths]
        # A window that is being loaded exists three times: compressed, as chunks, and assembled.
        bands = plan_bands(self.grid, columns, limits.batch_rows, budget // 4)
        costs = [band.window_bytes for band in bands]
        names = {band.variable.name for band in bands}
        with self._arrays(names) as arrays:
            streams = [self._decode(band, arrays[band.variable.name], start, stop, limits) for band in bands]
            blocks = [side_by_side(block) for block in pack(streams, costs, budget - 2 * max(costs))]
            yield from read_blocks(blocks, limits.scratch)

    def _arrays(self, names: set[str]) -> AbstractContextManager[Mapping[str, Any]]:
        if self.small_arrays is None:
            return self._opened(names)
        arrays = self.small_arrays.get(names, self._opened)
        for name in names:
            self.watches[name].check()
        return nullcontext(arrays)

    @contextmanager
    def _opened(self, names: set[str]) -> Iterator[Mapping[str, Any]]:
        # The watches come first, because absent chunks are legal: a store that is gone would read as zeros.
        with unchanged({self.watches[name] for name in names}):
            if self.small_arrays and self.small_arrays.handles:
                with self.location.reading("Zarr"):
                    yield self.small_arrays.handles
                return
            with open_node(self.location) as node:
                if self.by_xarray:
                    yield xarray_store.decode(node, self.name).variables
                else:
                    yield members_of(node, names)

    def _decode(self, band: Band, array: Any, start: int, stop: int, limits: ReadLimits) -> Batches:
        with self.location.reading("Zarr"):
            yield from band.read(array, start, stop, limits.batch_rows)


def _recognises(location: Location, names: frozenset[str] | None) -> bool:
    return location.base_name.lower().endswith(".zip") if names is None else bool(names & METADATA_NAMES)


def _open_store(entry: Entry, kept_bytes: int) -> Part:
    name = entry.location.name
    with open_node(entry.location) as node:
        members = members_of(node)
        arrays = {key: member for key, member in members.items() if hasattr(member, "shape")}
        groups = [key for key in members if key not in arrays]
        if not any(array.ndim for array in arrays.values()):
            inside = f" Name one of its groups: {', '.join(members)}." if groups else ""
            raise DataError(f"{name} holds no arrays with rows.{inside}")
        _refuse_pickles(arrays, name)
        log_absent_chunks(arrays, entry.location)
        watches = watch_arrays(entry.location, arrays)
        by_xarray = xarray_store.is_written_by_xarray(arrays)
        contents = xarray_store.describe(node, arrays, name) if by_xarray else describe_plain(arrays, name)
    leaves, columns = describe_variables(contents)
    leaves += [unreadable_leaf((group,), "it is a nested group", is_left_out=True) for group in groups]
    # A zip file is closed by now, and xarray decodes through arrays of its own.
    handles = None if by_xarray or is_zipped(entry.location) else arrays
    small_arrays = SmallArrays(handles) if size_if_kept(contents.variables) <= kept_bytes else None
    piece = ZarrPiece(entry.location, contents.grid, columns, by_xarray, watches, small_arrays)
    return Part(piece, FlatSchema.of(leaves, name), 0, contents.rows, entry=entry)


def _refuse_pickles(arrays: Mapping[str, Any], store_name: str) -> None:
    for name, array in arrays.items():
        codecs = [getattr(array.metadata, key, None) for key in ("filters", "compressor", "codecs")]
        if "pickle" in repr(codecs).lower():
            raise DataError(
                f"The array {name!r} of {store_name} is pickled, and decoding it could run any code. "
                "Write it as numbers or text."
            )


def _open_stores(entries: Sequence[Entry]) -> list[Part]:
    parts = [_open_store(entry, KEPT_BYTES // len(entries)) for entry in entries]
    _check_widths(parts)
    return parts


def _check_widths(parts: Sequence[Part]) -> None:
    """Unlabelled features are matched by position, which means nothing across different widths."""
    widths: dict[FieldPath, tuple[int, str]] = {}
    for part in parts:
        for leaf in part.layout.leaves.values():
            width, origin = widths.setdefault(leaf.path, (leaf.length, part.piece.name))
            if width != leaf.length:
                raise DataError(
                    f"The array that holds {leaf.column.name!r} has {width} columns in {origin} "
                    f"but {leaf.length} in {part.piece.name}."
                )


FORMAT = StoredFormat(_recognises, _open_stores, is_store=True, markers=METADATA_NAMES)
