"""Measure the peak memory of every process while dboost trains on small workers."""

import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from distributed import Client

import dboost
from benchmarks.data.synthetic import TARGET
from benchmarks.isolation import run_isolated
from benchmarks.local_cluster import WORKERS, limited_client
from benchmarks.rss import high_water_mark
from benchmarks.timing import timed


@dataclass(frozen=True)
class Footprint:
    """A job's time, and the peak memory of each process in bytes.

    The workers' peaks are in ascending order. If a worker has restarted, its peak is that of the new process.
    """

    seconds: float
    worker_peaks: list[int]
    scheduler_peak: int
    client_peak: int
    pauses: int
    restarts: int


def measure_footprint(folder: Path, keywords: dict[str, object]) -> Footprint:
    """Train on the Parquet files in `folder`, from a new client process on a new cluster."""
    # Pages go beside the data, because the system's temporary folder may be small or held in RAM.
    with tempfile.TemporaryDirectory(prefix="workers-", dir=folder.parent) as scratch:
        return run_isolated(partial(_measure, folder, keywords, Path(scratch)))


def _measure(folder: Path, keywords: dict[str, object], scratch: Path) -> Footprint:
    with limited_client(scratch) as client:
        job = partial(dboost.train, str(folder), TARGET, client=client, **{"progress": False} | keywords)
        return footprint_of(job, client)


def footprint_of(job: Callable[[], object], client: Client) -> Footprint:
    """Time a job. The peaks, pauses and restarts are those since the cluster started."""
    _, seconds = timed(job)
    client.wait_for_workers(WORKERS, timeout=60)
    events = _cluster_events(client)
    return Footprint(
        seconds=seconds,
        worker_peaks=sorted(map(high_water_mark, client.run(os.getpid).values())),
        scheduler_peak=high_water_mark(client.run_on_scheduler(os.getpid)),
        client_peak=high_water_mark(os.getpid()),
        pauses=sum(event.get("status") == "paused" for event in events),
        restarts=sum(event.get("action") == "add-worker" for event in events) - WORKERS,
    )


def _cluster_events(client: Client) -> list[dict[str, object]]:
    """Return what the scheduler has logged about each worker, present or gone."""
    topics = [events for topic, events in client.get_events().items() if topic.startswith("tcp://")]
    return [event for events in topics for _, event in events if isinstance(event, dict)]
