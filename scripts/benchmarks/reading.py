"""Time one pass over each kind of source, and whole jobs on many tiny files."""

import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click
import pyarrow as pa
import pyarrow.parquet as pq

import dboost
from benchmarks import options
from benchmarks.reading_cases import CASES, Case, make_table
from benchmarks.report import describe_machine, format_table
from benchmarks.synthetic import TARGET
from dboost.params import RuntimeParams
from dboost.runtime.session import Session
from dboost.training.protocol.source import ReadLimits

Timer = Callable[..., list[float]]


@click.command()
@click.option("--rows", type=options.ROWS, default=2_000_000)
@click.option("--files", type=options.COUNT, default=2000, help="How many tiny files.")
@click.option("--rounds", type=options.COUNT, default=100)
@click.option("--repeats", type=options.COUNT, default=3, help="Report the fastest of this many runs.")
@click.option("--only", metavar="NAME,...", help=f"Some of: {', '.join(CASES)}, files.")
@click.option("--cpu-time", is_flag=True, help="Count CPU time, which other work on the machine upsets less.")
@click.pass_context
def reading(
    context: click.Context, rows: int, files: int, rounds: int, repeats: int, only: str | None, cpu_time: bool
) -> None:
    """Compare reading with the bare library, and many tiny files with one file.

    Our pass opens the source and takes every batch. The bare read gets the same values from the library,
    as Arrow columns where the data is in memory. Parquet is decoded on one thread by both.
    """
    names = options.choose_names(only, [*CASES, "files"])
    folder = options.prepare_data_dir(context, context.command.params[0], None)
    timer = partial(_fastest, time.process_time if cpu_time else time.perf_counter, repeats)
    table = make_table(rows)
    click.echo(f"{rows:,} rows x {table.num_columns - 1} features\n{describe_machine(cluster=False)}\n")
    if lines := [_compare(name, CASES[name](table, folder), rows, timer) for name in names if name in CASES]:
        click.echo(format_table(["Source", "dboost (M rows/s)", "Bare (M rows/s)", "Cost"], lines) + "\n")
    if "files" in names:
        one, many = _write_files(table, folder / "one", 1), _write_files(table, folder / "many", files)
        header = ["Job", "1 file (s)", f"{files:,} files (s)", "Cost"]
        click.echo(format_table(header, _compare_jobs(one, many, rounds, timer)))


def _fastest(clock: Callable[[], float], repeats: int, *jobs: Callable[[], object]) -> list[float]:
    """The jobs take turns, so that a busy spell slows them alike."""
    best = [sys.float_info.max] * len(jobs)
    for _ in range(repeats):
        for index, job in enumerate(jobs):
            start = clock()
            job()
            best[index] = min(best[index], clock() - start)
    return best


def _one_pass(data: object) -> None:
    with Session(None, RuntimeParams()) as session:
        source = session.open(data)
        for _ in source.read([column.name for column in source.columns], ReadLimits()):
            pass


def _compare(name: str, case: Case, rows: int, timer: Timer) -> list[str]:
    try:
        ours, bare = timer(partial(_one_pass, case.data), case.read_bare)
    except dboost.DataError as error:
        click.echo(f"Skipping {name}: {error}", err=True)
        return [name, "skipped", "", ""]
    return [name, f"{rows / ours / 1e6:,.1f}", f"{rows / bare / 1e6:,.1f}", f"{ours / bare:.2f}x"]


def _write_files(table: pa.Table, folder: Path, files: int) -> Path:
    folder.mkdir()
    for index in range(files):
        start, stop = len(table) * index // files, len(table) * (index + 1) // files
        pq.write_table(table[start:stop], folder / f"part-{index}.parquet")
    return folder


def _compare_jobs(one: Path, many: Path, rounds: int, timer: Timer) -> list[list[str]]:
    train = partial(dboost.train, target=TARGET, n_estimators=rounds, progress=False)
    predict = partial(dboost.predict, train(one), out=one.with_name("scores"), progress=False)
    predict(one)  # Kernels load or compile on first use.
    jobs = {"train": train, "predict": predict}
    seconds = {name: timer(partial(job, one), partial(job, many)) for name, job in jobs.items()}
    return [
        [name, f"{few:.2f}", f"{tiny:.2f}", f"{tiny / few:.2f}x"] for name, (few, tiny) in seconds.items()
    ]
