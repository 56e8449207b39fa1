"""What a runner lends to a shard: threads, memory, and somewhere to keep pages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from numpy.typing import DTypeLike

from dboost.errors import ClusterError, StorageError
from dboost.kernels.jit import Array
from dboost.learning.scratch import Scratch

Item = TypeVar("Item")
Result = TypeVar("Result")


class PageDamagedError(StorageError):
    """A page on disk is not what was written. Runners rebuild it."""


class JobEndedError(ClusterError):
    def __init__(self, message: str = "The job was ended.") -> None:
        super().__init__(message)


class PageArray(Protocol):
    """One array of one page, in memory or on disk. What it returns is valid until the thread's next page."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def blank(self, scratch: Scratch) -> Array:
        """An array to fill and then `save`."""

    def load(self, scratch: Scratch) -> Array: ...

    def part(self, start: int, stop: int) -> Array:
        """Some of the first axis, which nobody may change."""

    def save(self, array: Array) -> None:
        """Keep a contiguous array. It costs no copy in memory if `blank` or `load` gave it."""

    def expect(self) -> None:
        """Start reading it from disk, for a `load` that is to come."""


class PageStore(Protocol):
    def allocate(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> PageArray:
        """Slots of one name share a thread's buffer when they are on disk."""

    def absorb(self, other: Any) -> None:
        """Close another store of the same kind along with this one."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Budget:
    """Bytes for one job in one process."""

    working: int
    """For what is in flight. Reading may use all of it; rounds halve it between pages and histograms."""
    pinned: int
    """For pages that stay in memory, shared with the other jobs in the process."""


class Resources(Protocol):
    @property
    def threads(self) -> int: ...

    @property
    def budget(self) -> Budget: ...

    @property
    def scratch_folder(self) -> str | None: ...

    def new_store(self) -> PageStore: ...

    def expect(self, size: int) -> None:
        """Fail now if pages of this many bytes will not fit in memory and on disk."""

    def map_reduce(
        self,
        work: Callable[[Item, Scratch], Result],
        items: Sequence[Item],
        finish: Callable[[Scratch], None] | None = None,
        threads: int | None = None,
        ahead: Callable[[Item], None] | None = None,
    ) -> Result | None:
        """Merge `work` over the items, on at most this many threads, each of which calls `finish` last.

        `ahead` is called on items shortly before their turn.
        """

    def waits_for_disk(self) -> bool: ...

    def check_alive(self) -> None:
        """Raise if the job has ended, or another thread of this `map_reduce` has failed."""

    def release_buffers(self) -> None:
        """Give the memory of the phase that just ended back to the system."""
