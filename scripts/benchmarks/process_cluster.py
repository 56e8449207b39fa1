"""A cluster whose scheduler has a process of its own, started as on real hosts but on loopback only."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from distributed import Client

from benchmarks.local_cluster import HOST, THREADS_PER_WORKER, WORKERS

START_SECONDS = 60
STOP_SECONDS = 15


@contextmanager
def process_client(scratch: Path, memory_limit: str) -> Iterator[Client]:
    """Yield a client of a new cluster whose workers keep their files in `scratch`."""
    scheduler_file = str(scratch / "scheduler.json")
    shared = ["--scheduler-file", scheduler_file, "--host", HOST]
    shared += ["--no-dashboard", "--dashboard-address", f"{HOST}:0"]
    worker = ["--nthreads", str(THREADS_PER_WORKER), "--memory-limit", memory_limit]
    worker += ["--local-directory", str(scratch)]
    with ExitStack() as stack:
        stack.enter_context(_dask("scheduler", *shared, "--port", "0"))
        for _ in range(WORKERS):
            stack.enter_context(_dask("worker", *shared, *worker))
        client = stack.enter_context(Client(scheduler_file=scheduler_file, timeout=START_SECONDS))
        client.wait_for_workers(WORKERS, timeout=START_SECONDS)
        yield client


@contextmanager
def _dask(*arguments: str) -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-m", "dask", *arguments]) as process:
        try:
            yield
        finally:
            process.terminate()
            try:
                process.wait(STOP_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
