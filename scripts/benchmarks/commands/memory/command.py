"""The `memory` command: its options, its table, and the growth from each size to the next."""

import sys
from itertools import pairwise
from pathlib import Path

import click

from benchmarks.commands.memory.footprint import Footprint, measure_footprint
from benchmarks.commands.memory.jobs import JOBS
from benchmarks.data.synthetic import ensure_dataset
from benchmarks.data.workloads import Workload
from benchmarks.isolation import RunError
from benchmarks.local_cluster import MEMORY_LIMIT, WORKERS
from benchmarks.options import COUNT, ROWS, SizesCommand, data_dir_option, keywords_option
from benchmarks.report import MIB, format_table, print_heading

PROCESSES = [*(f"Worker {number + 1}" for number in range(WORKERS)), "Scheduler", "Client"]
HEADER = ["Rows", "Time (s)", *(f"{process} (MiB)" for process in PROCESSES), "Pauses", "Restarts"]


@click.command(cls=SizesCommand)
@click.option("--rows", "sizes", type=ROWS, multiple=True, metavar="N ...", help="By default the job's own.")
@click.option("--rounds", type=COUNT, default=10)
@click.option("--job", "job_name", type=click.Choice(list(JOBS)), default="plain")
@keywords_option
@data_dir_option
def memory(
    sizes: tuple[int, ...], rounds: int, job_name: str, keywords: dict[str, object], data_dir: Path
) -> None:
    """Show each process's peak RSS as the data outgrows two small workers.

    Each size gets a fresh client and cluster. So does a small warm-up, which compiles any kernels that
    are not cached yet, so that compiling cannot hide growth between the sizes.

    The jobs: `plain` has two classes; `ranking` has queries of about 20 rows, scattered over the files;
    `quantile` fits three quantiles; `statistics` adds text columns, one drawn from 2 million categories;
    `row-group` is one file of a single 2 GB row group; `wide` has 2,000 columns.
    """
    if sys.platform != "linux":
        raise click.UsageError("Exact peaks are read from /proc, so this benchmark needs Linux.")
    job = JOBS[job_name]
    keywords = {"n_estimators": rounds} | job.keywords | keywords
    workloads = [Workload(rows, job.features) for rows in sorted(set(sizes or job.sizes))]
    print_heading(
        f"{job_name}: {workloads[0].features} float32 features, {MEMORY_LIMIT} a worker, {keywords}"
    )
    warm_up = _footprint(ensure_dataset(data_dir, workloads[0], "warm-up", job.recipe), keywords)
    footprints = {
        workload.rows: _footprint(ensure_dataset(data_dir, workload, "train", job.recipe), keywords)
        for workload in workloads
    }
    click.echo(_format(warm_up, footprints))


def _footprint(folder: Path, keywords: dict[str, object]) -> Footprint:
    click.echo(f"Training on {folder.name}", err=True)
    try:
        return measure_footprint(folder, keywords)
    except RunError as error:
        raise click.ClickException(f"Training on {folder.name} failed:\n{error}") from error


def _format(warm_up: Footprint, footprints: dict[int, Footprint]) -> str:
    rows = [footprint_row(f"{size:,}", footprint) for size, footprint in footprints.items()]
    growth = [
        _growth(f"{small:,} to {large:,}", footprints[small], footprints[large])
        for small, large in pairwise(footprints)
    ]
    return format_table(HEADER, [footprint_row("warm-up", warm_up), *rows, *growth])


def _peaks(footprint: Footprint) -> list[int]:
    return [*footprint.worker_peaks, footprint.scheduler_peak, footprint.client_peak]


def footprint_row(label: str, footprint: Footprint) -> list[str]:
    peaks = [f"{peak / MIB:.0f}" for peak in _peaks(footprint)]
    return [label, f"{footprint.seconds:.1f}", *peaks, str(footprint.pauses), str(footprint.restarts)]


def _growth(label: str, small: Footprint, large: Footprint) -> list[str]:
    changes = [after - before for before, after in zip(_peaks(small), _peaks(large), strict=True)]
    peaks = [f"{change / MIB:+.1f}" for change in changes]
    return [label, f"{large.seconds / small.seconds:.2f}x", *peaks, "", ""]
