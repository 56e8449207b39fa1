"""Time one pass over each kind of source, and whole jobs on many tiny files."""

import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path

import click
import numpy as np
import pyarrow as pa

import dboost
from benchmarks import options
from benchmarks.commands.reading.cases import CASES, Case
from benchmarks.commands.reading.tables import TABLE_CASES
from benchmarks.data.files import write_parts
from benchmarks.data.synthetic import TARGET, draw_table
from benchmarks.data.workloads import Workload
from benchmarks.report import format_table, print_heading
from benchmarks.timing import fastest
from dboost.api.selection import open_selected
from dboost.params import RuntimeParams
from dboost.runtime.session import Session
from dboost.training.protocol.source import ReadLimits

Timer = Callable[..., list[float]]
CASES = CASES | TABLE_CASES


@click.command()
@click.option("--rows", type=options.ROWS, default=2_000_000)
@click.option("--files", type=options.COUNT, default=2000, help="How many tiny files.")
@click.option("--rounds", type=options.COUNT, default=100)
@click.option("--repeats", type=options.COUNT, default=3, help="Report the fastest of this many runs.")
@options.only_option([*CASES, "files"])
@click.option("--cpu-time", is_flag=True, help="Count CPU time, which other work on the machine upsets less.")
@click.option("--memory-limit", help="dboost's memory_limit. A stream that does not fit in it goes to disk.")
@click.pass_context
def reading(
    context: click.Context,
    rows: int,
    files: int,
    rounds: int,
    repeats: int,
    names: list[str],
    cpu_time: bool,
    memory_limit: str | None,
) -> None:
    """Compare reading with the bare library, and many tiny files with one file.

    Our pass opens the source and takes every batch. The bare read gets the same values from the library,
    as Arrow columns where the data is in memory. Parquet is decoded on one thread by both.
    """
    folder = options.temporary_folder(context)
    timer = partial(fastest, repeats=repeats, clock=time.process_time if cpu_time else time.perf_counter)
    table = draw_table(np.random.default_rng(0), rows, Workload(rows))
    print_heading(f"{rows:,} rows x {table.num_columns - 1} features", cluster=False)
    compare = partial(_compare, rows=rows, timer=timer, runtime=RuntimeParams(memory_limit=memory_limit))
    if lines := [compare(name, CASES[name](table, folder)) for name in names if name in CASES]:
        click.echo(format_table(["Source", "dboost (M rows/s)", "Bare (M rows/s)", "Cost"], lines) + "\n")
    if "files" in names:
        one, many = _write_files(table, folder / "one", 1), _write_files(table, folder / "many", files)
        header = ["Job", "1 file (s)", f"{files:,} files (s)", "Cost"]
        click.echo(format_table(header, _compare_jobs(one, many, rounds, timer)))


def _one_pass(case: Case, runtime: RuntimeParams) -> None:
    with Session(None, runtime) as session:
        source = open_selected(case.selection, session)(case.reopen() if case.reopen else case.data)
        for _ in source.read([column.name for column in source.columns], ReadLimits()):
            pass


def _compare(name: str, case: Case, rows: int, timer: Timer, runtime: RuntimeParams) -> list[str]:
    ours, bare = timer([partial(_one_pass, case, runtime), case.read_bare])
    return [name, f"{rows / ours / 1e6:,.1f}", f"{rows / bare / 1e6:,.1f}", f"{ours / bare:.2f}x"]


def _write_files(table: pa.Table, folder: Path, files: int) -> Path:
    bounds = (len(table) * index // files for index in range(files + 1))
    return write_parts((table[start:stop] for start, stop in pairwise(bounds)), folder)


def _compare_jobs(one: Path, many: Path, rounds: int, timer: Timer) -> list[list[str]]:
    train = partial(dboost.train, target=TARGET, n_estimators=rounds, progress=False)
    predict = partial(dboost.predict, train(one), out=one.with_name("scores"), progress=False)
    predict(one)  # Kernels load or compile on first use.
    jobs = {"train": train, "predict": predict}
    seconds = {name: timer([partial(job, one), partial(job, many)]) for name, job in jobs.items()}
    return [
        [name, f"{few:.2f}", f"{tiny:.2f}", f"{tiny / few:.2f}x"] for name, (few, tiny) in seconds.items()
    ]
