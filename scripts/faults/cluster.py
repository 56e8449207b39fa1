"""A scheduler in this process, and worker processes that start in a moment because they are forked.

No nanny restarts a worker, and everything listens on loopback only.
"""

import asyncio
import logging
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.process import BaseProcess
from typing import Any
from unittest.mock import patch

from distributed import Client, Security, Worker

from benchmarks.local_cluster import HOST, start_cluster


def wait_until(condition: Callable[[], object], seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition} was still false after {seconds} s.")
        time.sleep(0.02)


def fork(function: Callable[..., object], *args: Any) -> BaseProcess:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["faults.warm"])
    process = context.Process(target=function, args=args, daemon=True)
    # Before Python 3.13.1 the fork server ignores its parent's `sys.path`.
    with patch.dict(os.environ, PYTHONPATH=os.pathsep.join(sys.path)):
        process.start()
    return process


def _work(scheduler: str, folder: str, security: Security) -> None:
    async def serve() -> None:
        async with Worker(
            scheduler,
            name=os.getpid(),
            nthreads=1,
            memory_limit="2GiB",
            security=security,
            local_directory=folder,
            host=HOST,
            dashboard_address=f"{HOST}:0",
        ) as worker:
            await worker.finished()

    logging.disable(logging.ERROR)
    asyncio.run(serve())


class ForkedCluster:
    """Adds, signals and kills the workers of one scheduler. A worker's name is its process id."""

    def __init__(self, client: Client, folder: str) -> None:
        self.client, self.folder, self.scheduler = client, folder, client.cluster.scheduler
        self._processes: dict[int, BaseProcess] = {}

    @property
    def workers(self) -> dict[int, str]:
        """The address of each worker that the scheduler knows."""
        return {state.name: state.address for state in list(self.scheduler.workers.values())}

    def add(self) -> int:
        process = fork(_work, self.scheduler.address, self.folder, self.client.security)
        self._processes[process.pid] = process
        return process.pid

    def signal(self, name: int, number: int) -> None:
        """Send a signal to a worker, unless it has ended: its id may then belong to another process."""
        if name in self._processes and self._processes[name].is_alive():
            with suppress(ProcessLookupError):
                os.kill(name, number)

    def kill(self, name: int) -> None:
        if (process := self._processes.pop(name, None)) is not None:
            process.kill()
            process.join()

    def resize(self, count: int) -> None:
        self._processes = {name: process for name, process in self._processes.items() if process.is_alive()}
        for name in list(self._processes)[count:]:
            self.kill(name)
        while len(self._processes) < count:
            self.add()
        wait_until(lambda: self.workers.keys() == self._processes.keys())


@contextmanager
def forked_cluster(workers: int, tls: bool = False) -> Iterator[ForkedCluster]:
    """Yield a cluster of this many workers. With `tls`, every connection uses a temporary certificate."""
    with (
        tempfile.TemporaryDirectory(prefix="dboost-workers-") as folder,
        start_cluster(n_workers=0, security=tls or None) as local,
        Client(local, set_as_default=False) as client,
    ):
        cluster = ForkedCluster(client, folder)
        try:
            cluster.resize(workers)
            yield cluster
        finally:
            cluster.resize(0)
