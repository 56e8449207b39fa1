"""The errors that a user can act on. Each message is one line."""

import errno
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from importlib import import_module
from typing import Any


class DBoostError(Exception):
    """Base of every error that a user can act on."""


class ParameterError(DBoostError, ValueError):
    """A parameter is unknown, out of range, or at odds with another."""


class DataError(DBoostError, ValueError):
    """The data is missing, unreadable, or not what the job needs."""


class ModelError(DBoostError, ValueError):
    """A model file is damaged or too new, or the model cannot do what was asked."""


class StorageError(DBoostError):
    """An output or the cache cannot be written."""


class DiskError(StorageError):
    """A disk is full or has failed, so the same job may succeed later or elsewhere."""


def storage_error(message: str, cause: BaseException) -> StorageError:
    """Return the error for a failed write, which tells the disk's faults from mistakes such as a wrong path."""
    is_of_disk = getattr(cause, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)
    return DiskError(message) if is_of_disk else StorageError(message)


class ClusterError(DBoostError):
    """The cluster cannot run the job."""


class DeviceError(DBoostError):
    """The GPU or its packages are missing, or it has failed."""


class CardFullError(DeviceError):
    """The GPU has too little memory free."""


def import_extra(module: str, extra: str, reason: str, kind: type[DBoostError] = DataError) -> Any:
    """Import an optional package, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        advice = f'In a clone of dboost, run: pip install ".[{extra}]"'
        raise kind(f"{reason}, which needs the {module} package. {advice}") from error


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return ``" Did you mean 'x'?"`` for the nearest of `known`, or nothing if none is near."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = get_close_matches(str(name).lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""


def check_choice(name: str, value: str, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        hint = suggestion(value, choices)
        raise ParameterError(f"{name} must be one of {', '.join(choices)}, not {value!r}.{hint}")
