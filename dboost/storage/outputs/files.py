"""Writing files so that they appear whole or not at all."""

import errno
import os
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from dboost.errors import DBoostError, storage_error
from dboost.storage.locations import Location
from dboost.storage.outputs.partials import partial_beside, remove_abandoned
from dboost.storage.outputs.permissions import copy_permissions

MARKER = "_SUCCESS"  # This file says that its folder is complete.
_SECONDS_FOR_READERS = (0.05, 0.2, 1.0, 3.0)
_HELD_OPEN = (5, 32)  # These are Windows' numbers for denied access and for a sharing violation.


def output_location(path: str | os.PathLike[str], storage_options: Mapping[str, Any] | None) -> Location:
    location = Location.parse(os.fspath(path), storage_options)
    return location.at(os.path.realpath(location.path)) if location.is_local else location


@contextmanager
def writing(location: Location) -> Iterator[None]:
    try:
        yield
    except (DBoostError, MemoryError):
        raise
    except location.failures as error:
        raise storage_error(f"Cannot write {location.name}: {location.explain(error)}", error) from None


def _check_regular(location: Location) -> None:
    if location.is_local and os.path.exists(location.path) and not os.path.isfile(location.path):
        raise OSError("it is a folder or a device, not a file")


def check_writable(location: Location) -> None:
    """Fail before the work if its result could not be saved as this file."""
    with writing(location):
        _check_regular(location)
        write_whole(probe := partial_beside(location), b"", named=location)
        probe.filesystem.rm_file(probe.path)


def write_whole(location: Location, content: bytes, named: Location | None = None) -> None:
    """Write a file atomically, keeping the permissions of any old one. Errors speak of `named`, if given."""
    with writing(named or location):
        if not location.is_local:  # An object store shows an object only when it is complete.
            location.filesystem.pipe_file(location.path, content)
            return
        _check_regular(location)
        os.makedirs(location.parent.path, exist_ok=True)
        remove_abandoned(location.parent)
        partial, is_replacing = partial_beside(location).path, os.path.exists(location.path)
        mode = 0o600 if is_replacing else 0o666
        try:
            with open(partial, "xb", opener=lambda path, flags: os.open(path, flags, mode)) as file:
                if is_replacing:
                    copy_permissions(location.path, partial)
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            _replace_file(partial, location.path)
        finally:
            with suppress(FileNotFoundError):
                os.remove(partial)


def _replace_file(partial: str, path: str) -> None:
    for pause in (*_SECONDS_FOR_READERS, None):
        try:
            os.replace(partial, path)
            return
        except OSError as error:
            # A file that is mounted into a container can only be written over.
            if error.errno == errno.EBUSY:
                shutil.copyfile(partial, path)
                return
            # Windows replaces no file while a reader, such as a virus scanner, has it open.
            if pause is None or getattr(error, "winerror", None) not in _HELD_OPEN:
                raise
            time.sleep(pause)
