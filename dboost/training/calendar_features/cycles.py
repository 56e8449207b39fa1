"""How each part of a date repeats, and its bins."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from dboost.kernels.jit import Array
from dboost.model.calendar_parts import DAY_MINUTES, DAY_OF_MONTH, DAY_OF_YEAR, MINUTE, TIME_OF_DAY, WEEKDAY


@dataclass(frozen=True)
class Cycle:
    """A part runs through its values once in each cycle, as the weekday does in a week."""

    values: range
    unit: int
    """The minutes from one value to the next."""
    minutes: int
    """The mean length of a cycle."""
    bin_width: int
    level_widths: tuple[int, ...]
    """Effects are sought in levels of so many values. Wide levels show smooth effects, and narrow ones sharp."""

    def thresholds(self, max_bins: int) -> Array:
        bins = -(-len(self.values) // self.bin_width)
        width = self.bin_width * -(-bins // (max_bins - 1))
        return np.asarray(np.array(self.values[width::width]) - 0.5)

    def levels(self, values: Array, width: int) -> Array:
        return np.asarray((values - self.values.start) // width)

    def numbers(self, clocks: Array, values: Array) -> Array:
        """Number the cycle that each clock is in."""
        starts = (clocks // self.unit - values) * self.unit
        return np.asarray((starts + self.minutes // 2) // self.minutes)


CYCLES: Mapping[str, Cycle] = {
    TIME_OF_DAY: Cycle(range(DAY_MINUTES), 1, DAY_MINUTES, 15, (120, 15)),
    WEEKDAY: Cycle(range(7), DAY_MINUTES, 7 * DAY_MINUTES, 1, (1,)),
    DAY_OF_MONTH: Cycle(range(1, 32), DAY_MINUTES, 43_829, 1, (1,)),
    DAY_OF_YEAR: Cycle(range(1, 367), DAY_MINUTES, 525_949, 2, (16, 1)),
    MINUTE: Cycle(range(60), 1, 60, 1, (1,)),
}
"""The parts are examined in this order, so the usually stronger effects are out of the way of the weaker."""
