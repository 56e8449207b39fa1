"""Whether a cluster's processes grow, or keep anything, as jobs come and go."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

import click
import psutil
from distributed import Client

import dboost
from benchmarks.contestants.with_dboost import train
from benchmarks.data.synthetic import ensure_dataset
from benchmarks.data.workloads import Workload
from benchmarks.local_cluster import limited_client
from benchmarks.options import COUNT, ROWS, data_dir_option
from benchmarks.report import MIB, format_table, print_heading
from faults.cluster import wait_until
from faults.remains import remains


@click.command()
@click.option("--rows", type=ROWS, default=200_000)
@click.option("--rounds", type=COUNT, default=10)
@click.option("--fits", type=COUNT, default=50)
@data_dir_option
def leaks(rows: int, rounds: int, fits: int, data_dir: Path) -> None:
    """Show each process's RSS over many fits and predictions on one cluster, and what they leave behind.

    Every second fit spills its pages.
    """
    workload = Workload(rows, rounds=rounds)
    print_heading(f"{workload}; {fits} fits and predictions")
    folder, lines = ensure_dataset(data_dir, workload, "train"), []
    with tempfile.TemporaryDirectory() as scratch, limited_client(Path(scratch), "2GiB") as client:
        processes, cache = _processes(client), Path(scratch, "cache")
        for done in range(1, fits + 1):
            running = {"client": client, "cache_dir": cache, "memory_limit": None if done % 2 else "1MiB"}
            dboost.predict(train(folder, workload, **running), folder, Path(scratch, "scores"), **running)
            if done in (1, 2, fits) or done % 10 == 0:
                lines.append([str(done), *(f"{x.memory_info().rss / MIB:.1f}" for x in processes.values())])
        with suppress(TimeoutError):  # Dask forgets a task a moment after its release.
            wait_until(lambda: not remains(client, cache), seconds=5)
        left = remains(client, cache)
    click.echo(format_table(["Fits", *(f"{name}, MiB" for name in processes)], lines))
    if left:
        raise click.ClickException("These remain:\n" + "\n".join(left))
    click.echo("\nNo job state, thread, task or cache file remains.")


def _processes(client: Client) -> dict[str, psutil.Process]:
    pids = {"Client": os.getpid(), "Scheduler": client.run_on_scheduler(os.getpid)}
    pids |= {f"Worker {number}": pid for number, pid in enumerate(client.run(os.getpid).values(), 1)}
    return {name: psutil.Process(pid) for name, pid in pids.items()}
