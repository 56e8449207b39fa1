"""Writing files so that they appear whole or not at all."""

import os
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from dboost.errors import DBoostError, StorageError
from dboost.storage.sources.locations import Location
from dboost.training.source import Source

MARKER = "_SUCCESS"
"""The file that says that a folder is complete."""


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
        raise StorageError(f"Cannot write {location.name}: {location.explain(error)}") from None


def hidden_sibling(location: Location) -> Location:
    """A new name beside `location`, which readers of the folder skip."""
    folder, _, name = location.path.rstrip("/").rpartition("/")
    return location.at(f"{folder}/.{name}.{uuid.uuid4().hex[:12]}.partial")


def check_apart(location: Location, sources: Iterable[Source]) -> None:
    """Refuse an output that would replace, or land inside, data that the job reads."""
    out = location.name.rstrip("/") + "/"
    for name in (place for source in sources for place in source.places):
        for place in (name, os.path.realpath(name) if os.path.isabs(name) else name):
            if (place + "/").startswith(out) or out.startswith(place + "/"):
                raise StorageError(
                    f"Writing {location.name} would damage the data in {name}. Choose another path."
                )


def check_other_file(location: Location, model: Location) -> None:
    if location.name == model.name:
        raise StorageError(f"Writing {location.name} would replace the model. Choose another path.")


def _check_regular(location: Location) -> None:
    if location.is_local and os.path.exists(location.path) and not os.path.isfile(location.path):
        raise OSError("it is a folder or a device, not a file")


def check_writable(location: Location) -> None:
    """Fail before the work if its result could not be saved as this file."""
    with writing(location):
        _check_regular(location)
        write_whole(probe := hidden_sibling(location), b"", named=location)
        probe.filesystem.rm_file(probe.path)


def write_whole(location: Location, content: bytes, named: Location | None = None) -> None:
    with writing(named or location):
        if not location.is_local:  # An object store shows an object only when it is complete.
            location.filesystem.pipe_file(location.path, content)
            return
        _check_regular(location)
        os.makedirs(os.path.dirname(location.path), exist_ok=True)
        partial = hidden_sibling(location).path
        try:
            with open(partial, "xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            os.replace(partial, location.path)
        finally:
            with suppress(FileNotFoundError):
                os.remove(partial)


def replace_folder(staging: Location, out: Location) -> None:
    """Put the files of `staging` in the place of `out`. The caller removes what is left of `staging`."""
    filesystem = out.filesystem
    if not out.is_local:
        _replace_objects(staging, out)
        return
    if replacing := filesystem.exists(out.path):
        filesystem.mv(out.path, (old := hidden_sibling(out)).path, recursive=True)
    filesystem.mv(staging.path, out.path, recursive=True)
    if replacing:
        filesystem.rm(old.path, recursive=True)


def _replace_objects(staging: Location, out: Location) -> None:
    """An object store cannot rename, so the marker goes first and comes last."""
    filesystem, marker = out.filesystem, out.child(MARKER).path
    filesystem.invalidate_cache()
    for path in sorted(filesystem.find(out.path), key=lambda path: path != marker):
        filesystem.rm_file(path)
    for name in sorted(
        (path.removeprefix(staging.path + "/") for path in filesystem.find(staging.path)), key=MARKER.__eq__
    ):
        filesystem.cp_file(staging.child(name).path, out.child(name).path)
