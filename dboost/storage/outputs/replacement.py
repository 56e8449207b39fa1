"""Putting a finished folder in the place of an output.

Where it can, the folder takes that place by renaming. Otherwise the output's contents are exchanged, and the
`_SUCCESS` file is the first to go and the last to arrive.
"""

import os
import shutil

import psutil

from dboost.storage.locations import Location, with_slashes
from dboost.storage.outputs.files import MARKER
from dboost.storage.outputs.partials import is_partial, partial_beside, remove
from dboost.storage.outputs.permissions import copy_permissions, most_private_file


def must_stay(out: Location) -> bool:
    """Return whether `out` cannot be renamed, like a bucket, a mount point or the working folder."""
    if not out.is_local:
        return "/" not in out.path.strip("/")
    return os.path.isdir(out.path) and (
        os.path.ismount(out.path)
        or out.path in _mount_points()  # `ismount` misses a folder that is mounted from the same disk.
        or os.path.samefile(out.path, os.curdir)
        or not all(os.access(path, os.W_OK) for path in (out.path, out.parent.path))
        or any(map(is_partial, out.child_names()))  # Another run is at work inside.
    )


def replaced_names(out: Location) -> list[str]:
    """List what replacing the folder removes, which is all but unfinished outputs and `lost+found`."""
    return [name for name in out.child_names() if not is_partial(name) and name != "lost+found"]


def obstacle_to_removal(out: Location) -> str | None:
    """Return why the contents of `out` must not be removed even on request, or None if they may be."""
    if not out.is_local:
        return None
    if not os.path.isdir(out.path):
        return None if os.path.isfile(out.path) else "is a device"
    inside = out.path.rstrip("/") + "/"
    if (with_slashes(os.getcwd()) + "/").startswith(inside):
        return "holds the working folder and other data"
    return next((f"holds the mount point {x}" for x in _mount_points() if x.startswith(inside)), None)


def replace_folder(staging: Location, out: Location) -> None:
    """Put the files of `staging` in the place of `out`. The caller removes what is left of `staging`."""
    if not out.is_local:
        _exchange_objects(staging, out)
    elif not os.path.exists(out.path):
        os.rename(staging.path, out.path)
    else:
        if file := most_private_file(out.path):
            for name in staging.child_names():
                copy_permissions(file, staging.child(name).path)
        if must_stay(out) or not _swap_folders(staging, out):
            _exchange_files(staging, out)


def _mount_points() -> set[str]:
    return {with_slashes(mount.mountpoint) for mount in psutil.disk_partitions(all=True)}


def _swap_folders(staging: Location, out: Location) -> bool:
    """Rename `staging` to `out`, or return False if `out` turns out not to be movable."""
    copy_permissions(out.path, staging.path)
    old = partial_beside(out)
    try:
        os.rename(out.path, old.path)
    except OSError:
        return False
    try:
        os.rename(staging.path, out.path)
    except BaseException:
        if not os.path.exists(out.path):
            os.rename(old.path, out.path)
        raise
    remove(old)
    return True


def _exchange_files(staging: Location, out: Location) -> None:
    """The old files are set aside until the new ones are all in place, and come back after a failure."""
    old = partial_beside(out.child("replaced"))
    moves = [(out, old, name) for name in sorted(replaced_names(out), key=MARKER.__ne__)]
    moves += [(staging, out, name) for name in sorted(staging.child_names(), key=MARKER.__eq__)]
    os.mkdir(old.path, 0o700)
    done = []
    try:
        for source, target, name in moves:
            shutil.move(source.child(name).path, target.child(name).path)
            done.append((source, target, name))
    except BaseException:
        for source, target, name in reversed(done):
            shutil.move(target.child(name).path, source.child(name).path)
        remove(old)
        raise
    remove(old)


def _exchange_objects(staging: Location, out: Location) -> None:
    filesystem, marker = out.filesystem, out.child(MARKER).path
    for path in sorted(filesystem.find(out.path), key=lambda path: path != marker):
        if not is_partial(path.removeprefix(out.child("").path).partition("/")[0]):
            filesystem.rm_file(path)
    for name in sorted(staging.child_names(), key=MARKER.__eq__):
        filesystem.cp_file(staging.child(name).path, out.child(name).path)
