"""Giving a new file or folder the permissions of the one that it replaces."""

import os
import stat
import sys
from contextlib import suppress

_ACCESS_LIST, _DEFAULT_ACCESS_LIST = "system.posix_acl_access", "system.posix_acl_default"


def copy_permissions(old: str, new: str) -> None:
    """Copy the owner, the group, the mode and any access lists, as far as this user and file system can."""
    status = os.stat(old)
    mode, is_folder = stat.S_IMODE(status.st_mode), os.path.isdir(new)
    if not is_folder:
        mode &= 0o666
    elif not stat.S_ISDIR(status.st_mode):
        mode |= stat.S_IRWXU | (mode & 0o044) >> 2  # Those who could read the file may enter the folder.
    if hasattr(os, "chown"):  # On Windows a new file takes its folder's permissions.
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):
                os.chown(new, owner, group)
    if os.stat(new).st_gid == status.st_gid:
        _copy_access_lists(old, new)
    else:
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3  # Another group gets only what everyone had.
    with suppress(OSError):
        os.chmod(new, mode)


def most_private_file(path: str) -> str | None:
    """Return the file in this folder that the fewest users can read. Given a file, return that file."""
    if not os.path.isdir(path):
        return path
    with os.scandir(path) as entries:
        files = [entry for entry in entries if entry.is_file(follow_symlinks=False)]
    return min(files, key=lambda file: (file.stat().st_mode & 0o044).bit_count()).path if files else None


def make_folder_as_private_as(old: str, new: str) -> None:
    """Make the folder `new`. If `old` exists, only users who can read all of it may enter `new`."""
    if not os.path.exists(old):
        os.makedirs(new)
        return
    os.mkdir(new, stat.S_IRWXU)
    # Until the folder is whole its files have the default mode, so the folder has to hide them.
    file = most_private_file(old)
    is_file_stricter = file is not None and os.stat(old).st_mode & ~os.stat(file).st_mode & 0o044
    if not is_file_stricter:
        copy_permissions(old, new)


def _copy_access_lists(old: str, new: str) -> None:
    if sys.platform != "linux":
        return
    for name in (_ACCESS_LIST, _DEFAULT_ACCESS_LIST):
        with suppress(OSError):
            os.removexattr(new, name)  # It was inherited from the folder, and may let others in.
        with suppress(OSError):
            os.setxattr(new, name, os.getxattr(old, name))
