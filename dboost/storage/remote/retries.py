"""Telling a passing failure from a lasting one, and trying again after pauses that grow."""

import errno
import random
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

Result = TypeVar("Result")

_FIRST_PAUSE, _LONGEST_PAUSE, _PATIENCE = 0.1, 8.0, 30.0
_PATIENCE_WITH_A_STRANGER = 2.0  # A server that has never answered may well be a mistyped address.
_PASSING_STATUSES = {408, 429, *range(500, 600)} - {501, 505}
_PASSING_NUMBERS = {errno.EAGAIN, errno.EBUSY, errno.EHOSTUNREACH, errno.EIO, errno.ENETUNREACH}
# These are the names of the base classes in Python, aiohttp and botocore. The last two are optional packages.
_BROKEN_CONNECTIONS = {
    "ClientConnectionError",
    "ClientPayloadError",
    "ConnectionError",
    "HTTPClientError",
    "IncompleteRead",
    "IncompleteReadError",
    "ResponseParserError",
    "TimeoutError",
}


class UnavailableError(OSError):
    """A failure that should have passed has outlasted the retries."""


class Retries:
    """Repeats the requests to one server."""

    def __init__(self) -> None:
        self._has_answered = False

    def run(self, request: Callable[[], Result]) -> Result:
        """Return the result of the first try that succeeds. A lasting failure is raised at once."""
        pause, tries, first_failure = _FIRST_PAUSE, 0, None
        while True:
            try:
                result = request()
            except Exception as error:
                tries, first_failure = tries + 1, first_failure or time.monotonic()
                cause = _real_cause(error)
                self._has_answered |= _status(cause) is not None
                if not _is_passing(cause):
                    if _status(cause) in (401, 403) and not isinstance(error, PermissionError):
                        raise PermissionError(str(cause)) from None
                    raise
                waited = time.monotonic() - first_failure
                left = (_PATIENCE if self._has_answered else _PATIENCE_WITH_A_STRANGER) - waited
                if left <= 0:
                    reason = (str(cause) or type(cause).__name__).rstrip(".")
                    raise UnavailableError(f"{reason}. It failed {tries} times in {waited:.0f} s") from error
                # Workers that failed together must not all come back together.
                jittered = random.SystemRandom().uniform(pause / 2, pause)
                time.sleep(min(left, max(_asked_pause(cause), jittered)))
                pause = min(2 * pause, _LONGEST_PAUSE)
            else:
                self._has_answered = True
                return result


def _real_cause(error: BaseException) -> BaseException:
    """Look behind a translated error. Over HTTP, fsspec reports every failure to find a size as a missing file."""
    return next((x for x in _causes(error) if _status(x) or _is_broken_connection(x)), error)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _status(error: Any) -> int | None:
    """Return the HTTP status of an error from aiohttp or botocore."""
    if isinstance(response := getattr(error, "response", None), dict):
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    else:
        status = getattr(error, "status", None)
    return status if isinstance(status, int) else None


def _is_broken_connection(error: BaseException) -> bool:
    return any(kind.__name__ in _BROKEN_CONNECTIONS for kind in type(error).__mro__)


def _is_passing(error: BaseException) -> bool:
    if status := _status(error):
        return status in _PASSING_STATUSES
    return _is_broken_connection(error) or getattr(error, "errno", None) in _PASSING_NUMBERS


def _asked_pause(error: BaseException) -> float:
    seconds = str((getattr(error, "headers", None) or {}).get("Retry-After", ""))
    return float(seconds) if seconds.isdecimal() else 0.0
