"""Opening a Zarr group or array, read-only. The zarr package is imported only once a store is met."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from threading import Lock
from typing import Any
from zipfile import ZipFile

from dboost.errors import DataError
from dboost.storage.locations import Location

METADATA_NAMES = frozenset({"zarr.json", ".zgroup", ".zarray"})

logger = logging.getLogger(__name__)
_configuration_lock = Lock()


def members_of(node: Any, names: Iterable[str] | None = None) -> dict[str, Any]:
    """Open these members of a group, or else all in order of name. An array is its own member, named ''."""
    if hasattr(node, "shape"):
        return {"": node}
    with _irregular_chunks_allowed():
        return dict(sorted(node.members())) if names is None else {name: node[name] for name in names}


@contextmanager
def open_node(location: Location) -> Iterator[Any]:
    import zarr

    advice = (
        f" If a newer zarr than {zarr.__version__} wrote it, upgrade zarr, which may need a newer Python."
    )
    with location.reading("Zarr", advice), ExitStack() as stack:
        store, path = _open_store(location, stack)
        yield _open_group_or_array(store, path)


def is_zipped(store: Location) -> bool:
    return store.base_name.lower().endswith(".zip") and bool(store.filesystem.isfile(store.path))


def log_absent_chunks(arrays: Mapping[str, Any], store: Location) -> None:
    # Counting lists every chunk, so it is done only for someone who is listening.
    if not logger.isEnabledFor(logging.INFO) or store.is_web:
        return
    for name, array in arrays.items():
        if array.ndim and (absent := array.nchunks - array.nchunks_initialized) > 0:
            where = f"{store.name}/{name}".rstrip("/")
            logger.info(
                f"{absent} of {array.nchunks} chunks of {where} are absent, and read as {array.fill_value}."
            )


@contextmanager
def _irregular_chunks_allowed() -> Iterator[None]:
    """Let zarr parse rectilinear chunk grids. Its settings are global, so threads take turns."""
    import zarr

    with _configuration_lock, zarr.config.set({"array.rectilinear_chunks": True}):
        yield


def _open_group_or_array(store: Any, path: str) -> Any:
    import zarr

    with _irregular_chunks_allowed():
        # Consolidated metadata is stale after an append, and then hides rows.
        with suppress(FileNotFoundError, zarr.errors.ContainsArrayError, zarr.errors.NodeTypeValidationError):
            return zarr.open_group(store, path=path, mode="r", use_consolidated=False)
        return zarr.open_array(store, path=path, mode="r")


def _open_store(location: Location, stack: ExitStack) -> tuple[Any, str]:
    """Return a store, and the path of the data within it."""
    from fsspec.implementations.zip import ZipFileSystem
    from zarr.storage import FsspecStore, LocalStore, ZipStore

    from dboost.storage.sources.zarr.remote_store import RemoteStore

    if not is_zipped(location):
        return LocalStore(location.path, read_only=True) if location.is_local else RemoteStore(location), ""
    if location.is_local:
        with ZipFile(location.path) as archive:
            root = _root_in_zip(archive.namelist(), location)
        return stack.enter_context(ZipStore(location.path, mode="r")), root
    zipped = ZipFileSystem(stack.enter_context(location.open()), skip_instance_cache=True)
    root = _root_in_zip(zipped.zip.namelist(), location)
    absent = FileNotFoundError, KeyError  # The second is what fsspec raised before 2026.9.
    return FsspecStore.from_mapper(zipped.get_mapper(""), read_only=True, allowed_exceptions=absent), root


def _root_in_zip(names: Iterable[str], location: Location) -> str:
    """Find the store, which is one level down where someone zipped its folder."""
    nodes = {folder for folder, _, name in (path.rpartition("/") for path in names) if name in METADATA_NAMES}
    roots = [""] if "" in nodes else [node for node in nodes if node.rpartition("/")[0] not in nodes]
    if len(roots) != 1:
        raise DataError(f"{location.name} holds {len(roots)} Zarr stores. A zip file must hold one.")
    return roots[0]
