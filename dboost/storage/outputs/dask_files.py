"""Finding the files behind a Dask collection, an Arrow dataset or a memory-mapped array.

Dask does not say what a collection reads, so its tasks and their arguments are searched for paths. A path that
a task works out while it runs cannot be found.
"""

import gc
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from glob import has_magic
from pathlib import PurePath
from types import FunctionType, ModuleType
from typing import Any

import fsspec
import numpy as np

from dboost.storage.locations import redact, with_slashes
from dboost.storage.outputs.footprint import Footprint
from dboost.storage.sources.files.listing import Search
from dboost.storage.sources.memory.dask_collections import is_collection, unnamed
from dboost.storage.sources.memory.frames import is_instance

# Objects of these packages hold rows, or lead on to the rest of the process.
_UNSEARCHED_PACKAGES = {
    "asyncio",
    "distributed",
    "logging",
    "numpy",
    "pandas",
    "pyarrow",
    "scipy",
    "threading",
}
_LONGEST_PATH = 4096


def add_files_behind(data: object, footprint: Footprint) -> None:
    data = unnamed(data)
    is_dataset = is_instance("pyarrow.dataset", "FileSystemDataset", data)
    if not is_collection(data) and not isinstance(data, np.memmap) and not is_dataset:
        return
    texts, columns = set[str](), set[object]()
    for item in _reachable_from(data):
        if isinstance(item, str):
            texts.add(item)
        elif isinstance(item, list | tuple | dict | set | frozenset):
            continue  # These are most of a graph, and only their members matter.
        elif is_instance("pandas", "DataFrame", item):
            columns.update(item.columns)  # A column's name is no path, even if a folder has that name.
        else:
            _add_known_reader(item, footprint)
    for text in texts - columns:
        if len(text) < _LONGEST_PATH and text.strip("./~"):
            is_glob = has_magic(text) and _has_folder(text)
            name = _full_name(Search.of(with_slashes(text)).folder if is_glob else text)
            if "://" in name or os.path.lexists(name):
                footprint.files.append(name)


def _add_known_reader(item: Any, footprint: Footprint) -> None:
    if isinstance(item, PurePath):
        footprint.files.append(_full_name(str(item)))
    elif isinstance(item, np.memmap) and item.filename:
        footprint.files.append(os.fspath(item.filename))
    elif isinstance(item, fsspec.core.OpenFile):
        footprint.files.append(_name_on(item.fs, item.path))
    elif is_instance("zarr.storage", "FsspecStore", item):
        footprint.stores.append(_name_on(getattr(item.fs, "sync_fs", item.fs), item.path))
    elif is_instance("zarr.storage", "LocalStore", item):
        footprint.stores.append(_full_name(str(item.root)))
    elif is_instance("h5py", "Dataset", item):
        footprint.files.append(_full_name(item.file.filename))
    elif is_instance("pyarrow.dataset", "FileSystemDataset", item):
        footprint.files += filter(os.path.isabs, item.files)
    elif is_instance("dask.dataframe.dask_expr.io.parquet", "ReadParquet", item):
        for path in item.path if isinstance(item.path, list | tuple) else [item.path]:
            if has_magic(name := _full_name(str(path))):
                footprint.searches.append(Search.of(name))
            else:
                footprint.stores.append(name)  # Dask reads the hidden folders in it too.


def _reachable_from(root: object) -> Iterator[Any]:
    pending, seen = [root], dict[int, object]()
    while pending:
        if id(item := pending.pop()) not in seen and not isinstance(item, int | float | bytes | slice):
            seen[id(item)] = item
            yield item
            pending += _members(item)


def _members(item: object) -> Iterable[object]:
    if isinstance(item, FunctionType):
        code = item.__code__
        literals = [x for x in code.co_consts if isinstance(x, str) and _has_folder(x)]
        named = [x for x in map(item.__globals__.get, code.co_names) if isinstance(x, str | PurePath)]
        return [*literals, *named, item.__closure__, item.__defaults__, item.__kwdefaults__]
    if isinstance(item, dict):
        return item.values()
    if isinstance(item, str | type | ModuleType | PurePath | fsspec.AbstractFileSystem):
        return ()
    package = str(type(item).__module__).partition(".")[0]
    return () if package in _UNSEARCHED_PACKAGES else gc.get_referents(item)


def _has_folder(text: str) -> bool:
    return "/" in text or os.sep in text


def _name_on(filesystem: Any, path: str) -> str:
    return _full_name(filesystem.unstrip_protocol(path))


def _full_name(text: str) -> str:
    """Spell a path as `Location.name` would, without making a connection."""
    protocol, separator, path = text.rpartition("::")[2].partition("://")
    if not separator or protocol in ("file", "local"):
        with suppress(ValueError):  # The text may be anything, such as "~" and a null character.
            return with_slashes(os.path.abspath(os.path.expanduser(path if separator else text)))
    if protocol in fsspec.registry:
        names = fsspec.registry[protocol].protocol
        protocol = names if isinstance(names, str) else names[0]
    return redact(f"{protocol}://{path}").rstrip("/")
