"""Results that the reducer makes without waiting for the caller, who collects them in batches."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from typing import Any

_BATCH_SECONDS = 0.1


class Lookahead:
    """Runs a generator to its end on the reducer's thread. Its methods run on the scheduler's event loop."""

    def __init__(self, thread: Executor, produce: Callable[[], Iterator[Any]]) -> None:
        self._results, self._stopped = deque[Any](), False
        self._work = asyncio.wrap_future(thread.submit(self._produce_all, produce))
        # A caller that has stopped never asks for the error, so asyncio would print it.
        self._work.add_done_callback(lambda done: done.cancelled() or done.exception())

    @property
    def is_running(self) -> bool:
        return not self._work.done()

    async def collect(self) -> tuple[list[Any], bool]:
        """Return the new results, and whether they are the last. An error comes after the results before it."""
        while not (await asyncio.wait([self._work], timeout=_BATCH_SECONDS))[0] and not self._results:
            pass
        is_done = self._work.done()
        results = [self._results.popleft() for _ in range(len(self._results))]
        if is_done and not results:
            self._work.result()
        return results, is_done and self._work.exception() is None

    def stop(self) -> None:
        """Make the result that is under way the last."""
        self._stopped = True

    def _produce_all(self, produce: Callable[[], Iterator[Any]]) -> None:
        for result in produce():
            self._results.append(result)
            if self._stopped:
                return
