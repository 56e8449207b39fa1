"""Compiled kernels on disk.

Numba's own cache looks only at a kernel's file, so it misses a change to a helper or a constant in another. It
also unpickles whatever it finds. This cache takes its place, and any trouble with it only costs a compile.

The layout is ``dboost-kernels-<user id>/<digest of the source and the compiler>/<kernel>-<digest>``, where the
last digest is of the argument types and the CPU. A file holds a checksum, and then Numba's pickle.
"""

import hashlib
import os
import pickle
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import config
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from numba.misc.appdirs import AppDirs

_VERSIONS_KEPT = 8  # Several environments can share a folder without removing each other's kernels.
_CHECKSUM_BYTES = 32


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]


def _sources(folder: Traversable) -> Iterator[tuple[str, bytes]]:
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.name.endswith(".py") and entry.is_file():
            yield entry.name, hashlib.sha256(entry.read_bytes()).digest()
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _sources(entry)


def _current_version(package: str = __package__) -> str | None:
    """Return a digest of the kernels' source and of the compiler, or None if the source cannot be read."""
    try:
        sources = list(_sources(files(package)))
    except OSError:
        return None
    compiler = sys.version, numba.__version__, llvmlite.__version__, np.__version__
    return _digest([sources, compiler]) if sources else None


_IMPORTED_VERSION = _current_version()


def _is_private(status: os.stat_result) -> bool:
    """Tell whether only this user can have written a file. Windows has no owners and modes to check."""
    if sys.platform == "win32":
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


@cache
def _users_folder() -> Path | None:
    """Return a private, writable folder in the first of Numba's usual places that allows one."""
    name = "dboost-kernels" if sys.platform == "win32" else f"dboost-kernels-{os.geteuid()}"
    places = config.CACHE_DIR, Path(__file__).with_name("__pycache__"), AppDirs("numba", False).user_cache_dir
    for folder in (Path(place, name).absolute() for place in places if place):
        with suppress(OSError):
            folder.mkdir(0o700, parents=True, exist_ok=True)
            if not folder.is_symlink() and _is_private(folder.stat()) and os.access(folder, os.W_OK):
                return folder
    return None


def _entry_checksum(path: Path, content: bytes) -> bytes:
    """The checksum covers the file's name too, so that one file cannot stand in for another."""
    return hashlib.sha256(f"{path.parent.name}/{path.name}".encode() + content).digest()


def _read_entry(path: Path) -> bytes | None:
    """Return a file's content, or None if it is damaged or someone else could have written it."""
    with path.open("rb") as file:
        stored = file.read() if _is_private(os.fstat(file.fileno())) else b""
    checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    return content if checksum == _entry_checksum(path, content) else None


def _write_entry(path: Path, content: bytes) -> None:
    """Write a file so that other processes see all of it or nothing."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(_entry_checksum(path, content) + content)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)


def _add_version(folder: Path) -> None:
    """Create a version's folder, and make room by removing the versions that have gone unused for longest."""
    folder.parent.mkdir(0o700, parents=True, exist_ok=True)
    others = sorted(
        set(folder.parent.glob("[0-9a-f]" * len(folder.name))) - {folder}, key=os.path.getmtime, reverse=True
    )
    for stale in others[_VERSIONS_KEPT - 1 :]:
        shutil.rmtree(stale, ignore_errors=True)
    folder.mkdir(0o700, exist_ok=True)


def _path_of(name: str, variant: object) -> Path | None:
    if _IMPORTED_VERSION is None or (folder := _users_folder()) is None:
        return None
    return folder / _IMPORTED_VERSION / f"{name}-{_digest(variant)}"


def _save(path: Path, content: bytes) -> None:
    with suppress(OSError):
        if not path.parent.is_dir():
            _add_version(path.parent)
        _write_entry(path, content)


class BinaryCache:
    """Keeps the machine code of another package's kernels. Make it at import, when it notes their version."""

    def __init__(self, package: str) -> None:
        self._package, self._version = package, _current_version(package)

    def get(self, name: str, variant: object, make: Callable[[], bytes]) -> bytes:
        path = _path_of(name, [self._version, variant]) if self._version else None
        with suppress(OSError):
            if path and (content := _read_entry(path)):
                return content
        content = make()
        # After an upgrade, a running process may mix old and new modules, and must not save what it compiles.
        imported = _IMPORTED_VERSION, self._version
        if path and (_current_version(), _current_version(self._package)) == imported:
            _save(path, content)
        return content


class KernelCache(NullCache):  # type: ignore[misc]
    """One kernel's compiled code. Numba's dispatcher calls these methods before and after it compiles."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__}.{function.__qualname__}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Compiled code needs only Numba's runtime. Loading all that compiling needs takes a quarter of a second.
        rtsys.initialize(context)
        with suppress(Exception):  # Whatever goes wrong, compiling gives the same code.
            if (path := self._path(signature, context.codegen())) and (content := _read_entry(path)):
                with suppress(OSError):
                    os.utime(path.parent)  # Marks this version as in use.
                return CompileResult._rebuild(context, *pickle.loads(content))
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        # Addresses hold only in this process. And after an upgrade, a running process may mix old and new modules.
        if compiled.library.has_dynamic_globals or _current_version() != _IMPORTED_VERSION:
            return
        if path := self._path(signature, compiled.codegen):
            _save(path, dumps(compiled._reduce()))

    def _path(self, signature: Any, codegen: Any) -> Path | None:
        settings = config.OPT, config.BOUNDSCHECK, config.LOOP_VECTORIZE, config.SLP_VECTORIZE
        return _path_of(self._name, [str(signature), codegen.magic_tuple(), settings])
