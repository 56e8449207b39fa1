"""One process's threads, buffers and memory, which its jobs use one request at a time."""

import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import reduce

import pyarrow as pa

from dboost.cuda.card import Card
from dboost.kernels.jit import Array
from dboost.learning.merging import merge
from dboost.learning.scratch import Scratch
from dboost.learning.threads import Helpers
from dboost.params import RuntimeParams
from dboost.runtime.memory import must_compile, plan_budget, resident_bytes
from dboost.storage.disks import DiskClock, check_space, memory_warnings
from dboost.storage.pages import PinnedBytes, SpillingStore
from dboost.training.protocol.resources import Item, JobEndedError, Offer, Result


class Workspace:
    def __init__(self, threads: int, memory_limit: int, folder: str | None = None) -> None:
        self.threads, self.memory_limit, self.folder = threads, memory_limit, folder or tempfile.gettempdir()
        self._compiling = must_compile()
        self.resident = resident_bytes()
        self.pinned = PinnedBytes()
        self.scratches = [Scratch(thread) for thread in range(threads)]
        self.helpers = Helpers()

    def take_warnings(self) -> list[str]:
        compiling, self._compiling = self._compiling, False
        return ["Compiling dboost's kernels, which happens once after installing."] if compiling else []

    def close(self) -> None:
        self.helpers.close()
        self.scratches.clear()


class JobResources:
    """Lends a workspace's threads, memory and disk to one job, within the job's own limits."""

    def __init__(self, workspace: Workspace, runtime: RuntimeParams, has_reducer: bool = False) -> None:
        self._workspace, self.has_reducer = workspace, has_reducer
        self.card: Card | None = None
        self.card_problem: str | None = None
        self.offering: Callable[[Callable[..., Array]], AbstractContextManager[Offer]] = nullcontext
        self._folders = runtime.cache_dir or (workspace.folder,)
        self._ended = self._failed = False
        self.threads = min(workspace.threads, runtime.n_threads or workspace.threads)
        limit = min(workspace.memory_limit, runtime.memory_limit or workspace.memory_limit)
        self.budget = plan_budget(limit, workspace.resident, self.threads)
        self.scratch_folder = self._folders[0]
        SpillingStore.check(self._folders)
        self.warnings = memory_warnings(self._folders) + workspace.take_warnings()
        self.rows_read, self._counting = 0, threading.Lock()
        self._expected, self._clock = 0, DiskClock()

    def new_store(self, on_disk: bool = False) -> SpillingStore:
        limit = 0 if on_disk else self.budget.pinned
        return SpillingStore(self._folders, self._workspace.pinned, limit, self._expected, self._clock)

    def count_read(self, rows: int) -> None:
        with self._counting:
            self.rows_read += rows

    def waits_for_disk(self) -> bool:
        return self._clock.is_slow(self.threads)

    def free_page_bytes(self) -> int:
        return max(0, self.budget.pinned - self._workspace.pinned.used)

    def pin(self, size: int) -> bool:
        return self._workspace.pinned.reserve(size, self.budget.pinned)

    def unpin(self, size: int) -> None:
        self._workspace.pinned.release(size)

    def expect(self, size: int) -> None:
        spilled = max(0, size - self.free_page_bytes())
        self._expected = max(self._expected, spilled)
        check_space(self._folders, spilled)

    def end(self) -> None:
        """Make work in progress stop soon. Any thread may call this."""
        self._ended = True

    def check_alive(self) -> None:
        if self._ended or self._failed:
            raise JobEndedError

    def release_buffers(self) -> None:
        self._drop_buffers()
        # A small table's next pass would spend much of its time getting the same memory back.
        if resident_bytes() - self._workspace.resident > self.budget.working // 16:
            pa.default_memory_pool().release_unused()

    def _drop_buffers(self) -> None:
        """Clear every thread's buffers, so that no half-filled histogram reaches the request after an error."""
        for scratch in self._workspace.scratches:
            scratch.clear()

    def on_threads(self, work: Callable[[Scratch], object], threads: int) -> None:
        if self._ended:
            raise JobEndedError
        try:
            self._workspace.helpers.run(work, self._workspace.scratches[: max(1, min(threads, self.threads))])
        except BaseException:
            self._drop_buffers()
            raise

    def map_reduce(
        self,
        work: Callable[[Item, Scratch], Result],
        items: Sequence[Item],
        finish: Callable[[Scratch], None] | None = None,
        threads: int | None = None,
        ahead: Callable[[Item], None] | None = None,
    ) -> Result | None:
        queue, lead = enumerate(items), 2 * self.threads
        errors: list[BaseException] = []
        totals: list[Result] = []

        def drain(scratch: Scratch) -> None:
            total = None
            try:
                for index, item in queue:
                    self.check_alive()
                    if ahead and index + lead < len(items):
                        ahead(items[index + lead])
                    result = work(item, scratch)
                    total = result if total is None else merge(total, result)
                if finish is not None:
                    finish(scratch)
            except BaseException as error:
                errors.append(error)
                self._failed = True
            if total is not None:
                totals.append(total)

        self._failed = False
        self.on_threads(drain, threads if threads and finish else min(threads or self.threads, len(items)))
        if errors:
            self._drop_buffers()
            raise errors[0]
        return reduce(merge, totals) if totals else None
