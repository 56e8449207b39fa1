"""Integer sums that the threads of a pass add to, where a set for each thread might not fit in memory."""

import math
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from threading import Semaphore

import numpy as np

from dboost.kernels.jit import Array
from dboost.learning.merging import merge
from dboost.training.protocol.resources import Budget


class SharedSums:
    """Threads take turns with as many sets of sums as fit a quarter of the working memory, and at least one."""

    def __init__(self, shape: tuple[int, ...], budget: Budget) -> None:
        affordable = budget.working // 4 // max(1, 8 * math.prod(shape))
        self._shape, self._room, self._idle = shape, Semaphore(max(1, affordable)), deque[Array]()

    @contextmanager
    def borrowed(self) -> Iterator[Array]:
        """Lend a set that no other thread has. A new one is made only if none is idle."""
        with self._room:
            try:
                sums = self._idle.pop()
            except IndexError:
                sums = np.zeros(self._shape, np.int64)
            yield sums
            self._idle.append(sums)

    def total(self) -> Array | None:
        """Add the sets up once all have been returned. This gives None if none was borrowed."""
        return reduce(merge, self._idle, None)
