"""The `outputs` command."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import click

from benchmarks.commands.large.command import format_ends
from benchmarks.commands.outputs.runs import OURS, PEERS, REFERENCE, Course
from benchmarks.commands.outputs.tables import SHARED_SIGNALS, Task
from benchmarks.data.workloads import Workload
from benchmarks.isolation import run_isolated
from benchmarks.options import COUNT, ROWS, data_dir_option, only_option
from benchmarks.report import print_heading

OUTPUTS = {"classes": 100, "targets": 20}
OTHERS = OURS | {name: run for name, run in PEERS.items() if name != REFERENCE}


@click.command()
@click.argument("kind", type=click.Choice(list(OUTPUTS)))
@click.option("--shared", is_flag=True, help=f"Let each output mix {SHARED_SIGNALS} common signals.")
@click.option("--rows", type=ROWS, default=1_000_000)
@click.option("--rounds", type=COUNT, default=100, help="The rounds of the reference.")
@only_option(OTHERS)
@data_dir_option
def outputs(kind: str, shared: bool, rows: int, rounds: int, names: list[str], data_dir: Path) -> None:
    """Time each library, on 100 classes or 20 regression targets, until it has the reference's test loss.

    The reference is quantised LightGBM. XGBoost is given up once it has taken as long. Without --shared, each
    output follows a signal of its own, which is the hardest case for vector leaves.
    """
    task = Task(Workload(rows, classes=OUTPUTS[kind], rounds=rounds), kind == "targets", shared)
    print_heading(f"{rows:,} x {task.workload.features}, {OUTPUTS[kind]} {kind}, shared signals: {shared}")
    course = Course(task, task.ensure_splits(data_dir))
    ends = {REFERENCE: run_isolated(partial(PEERS[REFERENCE], course))}
    course = replace(course, goal=ends[REFERENCE].loss, most_seconds=ends[REFERENCE].seconds)
    for name in names:
        ends[name] = run_isolated(partial(OTHERS[name], course))
        click.echo(f"{name}: {ends[name]}", err=True)
    click.echo(format_ends(ends, course.goal))
