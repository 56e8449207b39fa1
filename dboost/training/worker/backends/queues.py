"""Describing pages to the kernels of `dboost.kernels.passes`."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle
from typing import Protocol

import numpy as np

from dboost.kernels.jit import Array
from dboost.kernels.pages import PAGE, PAGE_ARRAYS, PageQueue
from dboost.learning.scratch import Scratch
from dboost.training.worker.row_state import PageState, TrainingState


def _record(state: PageState, arrays: Mapping[str, Array | None]) -> tuple[int, ...]:
    addresses = [0 if (array := arrays.get(name)) is None else array.ctypes.data for name in PAGE_ARRAYS]
    most_runs = 0 if (runs := arrays.get("runs")) is None else len(runs)
    trees = state.grad_hess.shape[0] if isinstance(state, TrainingState) else 0
    return state.page.rows, state.page.span.start, state.scores.shape[0], trees, most_runs, *addresses


def queue_of(pages: Array, is_last: bool = True) -> PageQueue:
    return PageQueue(pages, np.zeros(1, np.int64), is_last)


class QueuedPages(Protocol):
    """The pages that one thread is to work on."""

    @property
    def most_rows(self) -> int: ...

    @property
    def have_columns(self) -> bool: ...

    def queue(self, without: Collection[str] = ()) -> PageQueue: ...


class SharedPages:
    """The pages in memory, for one kernel call on each thread. `queue` ignores `without`."""

    def __init__(self, table: "PageTable") -> None:
        self.most_rows, self.have_columns, self._queue = table.most_rows, table.have_columns, table.queue()

    def queue(self, without: Collection[str] = ()) -> PageQueue:
        return self._queue


class PageTable:
    """Divides a backend's pages into those that are wholly in memory, which it describes once, and the others."""

    def __init__(self, states: Sequence[PageState]) -> None:
        self.resident: list[PageState] = []
        self.spilled: list[PageState] = []
        self._arrays: list[dict[str, Array | None]] = []  # This keeps alive all that the records point to.
        for state in states:
            arrays = {name: stored.resident for name, stored in state.arrays().items()}
            if any(array is None for array in arrays.values()):
                self.spilled.append(state)
            else:
                self.resident.append(state)
                self._arrays.append(arrays)
        self.records = np.array(list(map(_record, self.resident, self._arrays)), PAGE)
        self.rows = sum(state.page.rows for state in states)
        self.most_rows = max((state.page.rows for state in states), default=0)
        self.have_columns = bool(self.records["columns"].all())
        self._orders = cycle([self.records, self.records[::-1].copy()])

    def queue(self) -> PageQueue:
        """Queue the pages in memory. Passes alternate in direction, so each begins with pages that are cached."""
        return queue_of(next(self._orders))


class OpenPage:
    """One page with some of its arrays loaded. They are valid until the thread opens another."""

    def __init__(self, state: PageState, arrays: dict[str, Array]) -> None:
        self.state, self.arrays = state, arrays
        self.most_rows, self.have_columns = state.page.rows, "columns" in arrays

    def queue(self, without: Collection[str] = ()) -> PageQueue:
        """Return a new queue that holds only this page, with the named arrays hidden."""
        arrays = {name: array for name, array in self.arrays.items() if name not in without}
        return queue_of(np.array([_record(self.state, arrays)], PAGE), is_last=False)


@contextmanager
def open_page(
    state: PageState, reads: Collection[str], writes: Collection[str], scratch: Scratch
) -> Iterator[OpenPage]:
    """Load the arrays that a pass reads, and afterwards save those that it writes. The page may lack some."""
    stored = {name: array for name, array in state.arrays().items() if name in reads or name in writes}
    arrays = {name: x.load(scratch) if name in reads else x.blank(scratch) for name, x in stored.items()}
    yield OpenPage(state, arrays)
    for name in stored.keys() & writes:
        stored[name].save(arrays[name])
