"""What a runner lends to a shard: threads, memory, and somewhere to keep pages."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from numpy.typing import DTypeLike

from dboost.cuda.card import Card
from dboost.errors import ClusterError, DiskError
from dboost.kernels.jit import Array
from dboost.learning.scratch import Scratch

Item = TypeVar("Item")
Result = TypeVar("Result")


class PageDamagedError(DiskError):
    """A page on disk is not what was written. Runners rebuild it."""


class JobEndedError(ClusterError):
    def __init__(self, message: str = "The job was ended.") -> None:
        super().__init__(message)


class PageArray(Protocol):
    """One array of one page, in memory or on disk. Loaded arrays are valid until the thread's next page."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def resident(self) -> Array | None:
        """The array itself if it stays in memory, at one address, until its store is closed."""

    def blank(self, scratch: Scratch) -> Array:
        """Return an array for the caller to fill and then `save`."""

    def load(self, scratch: Scratch) -> Array: ...

    def part(self, start: int, stop: int) -> Array:
        """Return a slice of the first axis. The caller must not change it."""

    def save(self, array: Array) -> None:
        """Store a contiguous array. In memory this makes no copy if the array came from `blank` or `load`."""

    def expect(self) -> None:
        """Start reading it from disk, for a `load` that is to come."""


class PageStore(Protocol):
    def allocate(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> PageArray:
        """Make room for an array. Arrays on disk that have the same name are loaded into the same buffer."""

    def absorb(self, other: Any) -> None:
        """Close another store of the same kind along with this one."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Budget:
    """The memory, in bytes, that one job may use in one process."""

    working: int
    """The bytes for data in use. Reading may take them all, and rounds take half each for pages and histograms."""
    pinned: int
    """The bytes for pages that stay in memory. All jobs in the process draw on them."""


Offer = Callable[..., Array | None]
"""An offer can be pickled, and calls a function on the worker that made it. It gives None once that is gone."""


class Resources(Protocol):
    rows_read: int
    """The rows that the job has read from sources so far. `count_read` adds to it."""
    threads: int
    budget: Budget
    scratch_folder: str
    has_reducer: bool
    """Whether the reducer is in this process and has no other shard, so that histograms need not travel."""
    card: Card | None
    card_problem: str | None
    """Why the job has no card here, if it has asked for one."""
    offering: Callable[[Callable[..., Array]], AbstractContextManager[Offer]]
    """Lets the job's other workers call a function, for as long as the context lasts."""

    def new_store(self, on_disk: bool = False) -> PageStore:
        """Make a store. Unless it is to be on disk, it keeps arrays in memory while the budget lasts."""

    def free_page_bytes(self) -> int:
        """How many more bytes of pages can stay in memory."""

    def pin(self, size: int) -> bool:
        """Take this many bytes from the budget for pages, or return False if it has too few."""

    def unpin(self, size: int) -> None: ...

    def expect(self, size: int) -> None:
        """Fail now if pages of this many bytes will not fit in memory and on disk."""

    def on_threads(self, work: Callable[[Scratch], object], threads: int) -> None:
        """Call `work` once on each of at most this many threads, and on at least one."""

    def map_reduce(
        self,
        work: Callable[[Item, Scratch], Result],
        items: Sequence[Item],
        finish: Callable[[Scratch], None] | None = None,
        threads: int | None = None,
        ahead: Callable[[Item], None] | None = None,
    ) -> Result | None:
        """Merge `work` over the items, on at most this many threads, each of which calls `finish` last.

        With `finish`, all these threads run even if the items are fewer.
        `ahead` is called on items shortly before their turn.
        """

    def count_read(self, rows: int) -> None: ...

    def waits_for_disk(self) -> bool: ...

    def check_alive(self) -> None:
        """Raise if the job has ended, or another thread of this `map_reduce` has failed."""

    def release_buffers(self) -> None:
        """Give the memory of the phase that just ended back to the system."""
