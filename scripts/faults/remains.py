"""What jobs hold on a cluster. All of it must go when they end."""

import os
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from distributed import Client


def nameless_files(pid: int, folder: Path | str) -> list[Path]:
    """Return the descriptors of the files that a process has open in a folder.

    Spill files have no name, so a listing of the folder does not show them.
    """
    found = []
    for descriptor in Path(f"/proc/{pid}/fd").glob("*"):
        with suppress(FileNotFoundError):  # It closed since the listing.
            if descriptor.readlink().is_relative_to(folder):
                found.append(descriptor)
    return found


def remains(client: Client, cache_dir: Path) -> list[str]:
    """Describe each job, shard, thread, task and cache file that the cluster still holds."""

    # These are nested, so that they are pickled by value for processes that cannot import this module.
    def in_process(server: Any, jobs: str, tasks: Iterable[object]) -> list[str]:
        service = server.plugins.get("dboost")
        threads = [thread.name for thread in threading.enumerate()]
        held = [
            *(f"job {name}" for name in getattr(service, jobs, ())),
            *(f"task {key}" for key in tasks if str(key).startswith("dboost")),
            # A worker's one thread for shards belongs to the plugin, which outlives jobs.
            *(f"thread {x}" for x in threads if x.startswith("dboost") and x != "dboost-shards_0"),
        ]
        return [f"{item} on {server.address}" for item in held]

    def on_scheduler(dask_scheduler: Any) -> list[str]:
        return in_process(dask_scheduler, "jobs", dask_scheduler.tasks)

    def on_worker(dask_worker: Any) -> list[str]:
        return in_process(dask_worker, "shards", dask_worker.state.tasks)

    pids = client.run(os.getpid).values()
    files = [*cache_dir.rglob("*"), *(path for pid in pids for path in nameless_files(pid, cache_dir))]
    return [
        *client.run_on_scheduler(on_scheduler),
        *(item for held in client.run(on_worker).values() for item in held),
        *(f"file {path}" for path in files),
    ]
