"""The parts of a date, such as its weekday, by integer arithmetic.

A date is first read off its zone's *clock*, which counts local minutes from 1 March 1600. Years that start in
March end with their leap day. The clock starts again after 800 years, because calendar and weekdays then repeat.

The parts use only arithmetic operators, so the same functions compute on arrays and write an ONNX graph.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from dboost.kernels.jit import Array
from dboost.model.zones import Zone

MINUTE, TIME_OF_DAY, WEEKDAY = "minute", "time of day", "weekday"
DAY_OF_MONTH, DAY_OF_YEAR = "day of month", "day of year"

DAY_MINUTES = 1440
NO_CLOCK = -1
"""The clock of a missing date."""
LARGEST_SECONDS = 2.0**62
"""Seconds are clipped to this, so that they fit an int64."""

_DAYS_IN_400_YEARS, _DAYS_IN_4_YEARS, _DAYS_BEFORE_1970 = 146_097, 1461, 135_080


def _remainder(numbers: Any, divisor: int) -> Any:
    """NumPy divides by a constant several times faster than it takes a remainder."""
    return numbers - numbers // divisor * divisor


def clock_at(local_seconds: Any) -> Any:
    """Return the clock at some whole seconds from the local start of 1970."""
    return _remainder(
        local_seconds // 60 + _DAYS_BEFORE_1970 * DAY_MINUTES, 2 * _DAYS_IN_400_YEARS * DAY_MINUTES
    )


def clocks_of(seconds: Array, zone: Zone) -> Array:
    """Return the int32 clocks at float seconds from 1970 in UTC, which are NaN where a date is missing."""
    whole = np.floor(np.fmin(np.fmax(seconds, -LARGEST_SECONDS), LARGEST_SECONDS)).astype(np.int64)
    clocks: Array = clock_at(whole + zone.offsets_at(whole)).astype(np.int32)
    clocks[np.isnan(seconds)] = NO_CLOCK
    return clocks


def _days_since_march(clocks: Any) -> Any:
    day_of_century = _remainder(clocks // DAY_MINUTES * 4 + 3, _DAYS_IN_400_YEARS) // 4
    return _remainder(day_of_century * 4 + 3, _DAYS_IN_4_YEARS) // 4


def _day_of_month(clocks: Any) -> Any:
    """From March on, every five months have 153 days."""
    return _remainder(_days_since_march(clocks) * 5 + 2, 153) // 5 + 1


PARTS: Mapping[str, Callable[[Any], Any]] = {
    MINUTE: lambda clocks: _remainder(clocks, 60),
    TIME_OF_DAY: lambda clocks: _remainder(clocks, DAY_MINUTES),
    WEEKDAY: lambda clocks: _remainder(clocks // DAY_MINUTES + 2, 7),
    DAY_OF_MONTH: _day_of_month,
    DAY_OF_YEAR: lambda clocks: _remainder(_days_since_march(clocks) + 60, 366) + 1,
}
"""The time of day is in minutes, and Monday is 0. Days count from 1, and 1 March is day 61 of every year."""


def part_of(part: str, clocks: Array, out: Array) -> Array:
    """Write one part of each clock as a float, with NaN for a missing date."""
    out[:] = PARTS[part](clocks)
    out[clocks == NO_CLOCK] = np.nan
    return out
