"""Time zones as tables of offsets, so that workers and saved models need no time zone database."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cache, cached_property
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from dboost.kernels.jit import Array

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_YEAR_1900, _YEAR_2100 = -2_208_988_800, 4_102_444_800
_PROBE_SECONDS = 6 * 86_400  # Since the 1940s, no zone has kept a change of its clocks for less time.


@dataclass(frozen=True)
class Zone:
    """The default is for dates, and for clock times that have no zone."""

    name: str | None = None
    changes: tuple[int, ...] = ()
    """The ascending seconds from 1970 in UTC at which the clocks change."""
    offsets: tuple[int, ...] = (0,)
    """The seconds that clocks are ahead of UTC before the first change, and after each one."""

    @cached_property
    def _tables(self) -> tuple[Array, Array]:
        return np.array(self.changes, np.int64), np.array(self.offsets, np.int64)

    def offset_at(self, second: int) -> int:
        return self.offsets[bisect_right(self.changes, second)]

    def offsets_at(self, seconds: Array) -> Array | int:
        if not self.changes:
            return self.offsets[0]
        changes, offsets = self._tables
        return offsets.take(changes.searchsorted(seconds, "right"))


@cache
def zone_named(name: str | None) -> Zone | None:
    """Tabulate one of Arrow's zones from 1900 to 2100. Returns None if this machine does not know it."""
    if not name:
        return Zone()
    if (rules := _rules_of(name)) is None:
        return None

    def offset_at(second: int) -> int:
        offset = (_EPOCH + timedelta(0, second)).astimezone(rules).utcoffset()
        return int(offset.total_seconds()) if offset else 0

    changes, offsets = list[int](), [offset_at(_YEAR_1900)]
    for probe in range(_YEAR_1900, _YEAR_2100, _PROBE_SECONDS) if isinstance(rules, ZoneInfo) else ():
        while offset_at(probe) != offsets[-1]:
            since = range(max([probe - _PROBE_SECONDS, *changes[-1:]]), probe + 1)
            changes.append(since[bisect_left(since, True, key=lambda x: offset_at(x) != offsets[-1])])
            offsets.append(offset_at(changes[-1]))
    return Zone(name, tuple(changes), tuple(offsets))


def _rules_of(name: str) -> tzinfo | None:
    if name.upper() in ("UTC", "ETC/UTC", "Z"):
        return UTC
    try:
        return datetime.strptime(name, "%z").tzinfo if name[0] in "+-" else ZoneInfo(name)
    except (OSError, ValueError, ZoneInfoNotFoundError):
        return None
