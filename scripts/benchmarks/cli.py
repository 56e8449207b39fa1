"""The benchmarks' command line. Results go to standard output and progress to standard error."""

import sys
from dataclasses import replace
from pathlib import Path

import click

from benchmarks import options
from benchmarks.accuracy.command import accuracy
from benchmarks.contestants import CONTESTANTS
from benchmarks.disk import disk
from benchmarks.explaining import explaining
from benchmarks.export import export
from benchmarks.isolation import RunError, has_private_network
from benchmarks.leaks import leaks
from benchmarks.memory import MEMORY_LIMIT, Footprint, measure_footprint
from benchmarks.memory_jobs import JOBS
from benchmarks.memory_report import format_memory
from benchmarks.objectives.command import objectives
from benchmarks.options import COUNT, ROWS, data_dir_option
from benchmarks.paths.command import paths
from benchmarks.prediction import prediction
from benchmarks.reading import reading
from benchmarks.recovery import recovery
from benchmarks.repeated import repeat_table
from benchmarks.report import describe_machine
from benchmarks.scaling import scaling
from benchmarks.sizing import sizing
from benchmarks.sparse import ensure_sparse_splits
from benchmarks.speed import race
from benchmarks.speed_report import format_speed
from benchmarks.synthetic import ensure_dataset, ensure_splits
from benchmarks.workloads import WORKLOADS, Workload


@click.group(context_settings={"show_default": True})
def main() -> None:
    """Measure dboost's speed, memory and accuracy."""


main.add_command(accuracy)
main.add_command(disk)
main.add_command(explaining)
main.add_command(export)
main.add_command(leaks)
main.add_command(objectives)
main.add_command(paths)
main.add_command(prediction)
main.add_command(reading)
main.add_command(recovery)
main.add_command(scaling)
main.add_command(sizing)


@main.command()
@click.option("--workload", "workload_name", type=click.Choice(list(WORKLOADS)), default="tall")
@click.option(
    "--table",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="For `mixed`: a Parquet file.",
)
@click.option("--target", metavar="COLUMN", help="For `mixed`: the table's column of classes.")
@click.option("--rows", type=ROWS, help="Replace the workload's number of rows.")
@click.option("--rounds", type=COUNT, help="Replace the workload's number of rounds.")
@click.option(
    "--repeats",
    type=COUNT,
    default=1,
    help="Runs of dboost on the cluster, and of the peer that was fastest in its first.",
)
@click.option(
    "--only",
    "names",
    metavar="NAME,...",
    callback=options.parse_contestants,
    help=f"Some of: {', '.join(CONTESTANTS)}.",
)
@click.option("--open-ports", is_flag=True, help="Run the peers on Dask even without a network namespace.")
@data_dir_option
def speed(
    workload_name: str,
    table: Path | None,
    target: str | None,
    rows: int | None,
    rounds: int | None,
    repeats: int,
    names: list[str],
    open_ports: bool,
    data_dir: Path,
) -> None:
    """Time dboost, XGBoost and LightGBM from Parquet on disk to a model.

    Each runs in a fresh process, after an untimed warm-up fit, with the same settings and no sampling.
    Peak memory is the summed RSS of its processes during the timed fit.

    On Dask, XGBoost and LightGBM listen on every network interface, so they run in a private network
    namespace. Where `unshare` and `ip` cannot make one, they are skipped unless --open-ports is given.

    The `mixed` workload holds out a fifth of --table and repeats the rest. Each library treats its text
    columns as categories, in its own way. The `sparse` workload is a SciPy matrix, which the peers on Dask sit out.
    """
    if not (workload_name == "mixed") == bool(table) == bool(target):
        raise click.UsageError("--workload mixed, --table and --target go together.")
    workload = WORKLOADS[workload_name]
    workload = replace(workload, rows=rows or workload.rows, rounds=rounds or workload.rounds)
    if table and target:
        workload, folders = repeat_table(data_dir, workload, table, target)
    elif workload.density:
        folders = ensure_sparse_splits(data_dir, workload)
        names = [name for name in names if not CONTESTANTS[name].opens_ports]
    else:
        folders = ensure_splits(data_dir, workload)
    click.echo(f"{workload_name}: {workload}; {repeats} run(s) each\n{describe_machine()}\n")
    names = names if open_ports else _skip_exposed(names)
    timings = race(names, workload, repeats, folders)
    click.echo(format_speed(timings))
    if failed := [name for name in names if name not in timings]:
        raise click.ClickException(f"These failed and are not compared: {', '.join(failed)}.")


def _skip_exposed(names: list[str]) -> list[str]:
    exposed = [name for name in names if CONTESTANTS[name].opens_ports and not has_private_network()]
    if exposed:
        click.echo(f"Skipped for want of a network namespace (see --open-ports): {', '.join(exposed)}\n")
    return [name for name in names if name not in exposed]


@main.command(cls=options.SizesCommand)
@click.option("--rows", "sizes", type=ROWS, multiple=True, metavar="N ...", help="By default the job's own.")
@click.option("--rounds", type=COUNT, default=10)
@click.option("--job", "job_name", type=click.Choice(list(JOBS)), default="plain")
@options.keywords_option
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
    click.echo(f"{job_name}: {workloads[0].features} float32 features, {MEMORY_LIMIT} a worker, {keywords}")
    click.echo(f"{describe_machine()}\n")
    warm_up = _footprint(ensure_dataset(data_dir, workloads[0], "warm-up", job.recipe), keywords)
    footprints = {
        workload.rows: _footprint(ensure_dataset(data_dir, workload, "train", job.recipe), keywords)
        for workload in workloads
    }
    click.echo(format_memory(warm_up, footprints))


def _footprint(folder: Path, keywords: dict[str, object]) -> Footprint:
    click.echo(f"Training on {folder.name}", err=True)
    try:
        return measure_footprint(folder, keywords)
    except RunError as error:
        raise click.ClickException(f"Training on {folder.name} failed:\n{error}") from error
