"""The `large` command."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import click

from benchmarks.commands.large.runs import OURS, PEERS, REFERENCE, Course, Point
from benchmarks.data.synthetic import ensure_splits
from benchmarks.data.workloads import Workload
from benchmarks.isolation import run_isolated
from benchmarks.options import COUNT, ROWS, data_dir_option, keywords_option, only_option
from benchmarks.report import format_table, print_heading

TASKS = {"binary": 2, "regression": 0, "classes": 5}
TOLERANCE = 0.001
OTHERS = OURS | {name: run for name, run in PEERS.items() if name != REFERENCE}


@click.command()
@click.option("--task", type=click.Choice(list(TASKS)), default="binary")
@click.option("--rows", type=ROWS, default=20_000_000)
@click.option("--rounds", type=COUNT, default=200, help="The rounds of the reference, an even number.")
@only_option(OTHERS)
@keywords_option
@data_dir_option
def large(
    task: str, rows: int, rounds: int, names: list[str], keywords: dict[str, object], data_dir: Path
) -> None:
    """Time each library from Parquet until its test loss is within 0.1% of the reference's last.

    The reference is quantised LightGBM on all rows, with trees of depth 6. It too is timed only until it is that
    close. dboost has its default settings. The sampling peers draw 5% of the rows, LightGBM evenly every
    ten rounds and XGBoost by gradient. They are given up once they have taken as long as the reference.
    """
    workload = Workload(rows, classes=TASKS[task], rounds=rounds)
    print_heading(str(workload))
    course = Course(workload, ensure_splits(data_dir, workload), keywords=keywords)
    points = run_isolated(partial(PEERS[REFERENCE], course))
    goal = points[-1].loss * (1 + TOLERANCE)
    ends = {REFERENCE: next(point for point in points if point.loss <= goal)}
    click.echo(f"{REFERENCE}: {points[-1]}; the goal is {goal:.5f}", err=True)
    course = replace(course, goal=goal, most_seconds=ends[REFERENCE].seconds)
    for name in names:
        ends[name] = run_isolated(partial(OTHERS[name], course))[-1]
        click.echo(f"{name}: {ends[name]}", err=True)
    click.echo(format_ends(ends, goal))


def format_ends(ends: dict[str, Point], goal: float) -> str:
    """Return a table of where each contestant's run ended, with each peer's time over ours."""
    ours = [name for name in ends if name in OURS and ends[name].loss <= goal]
    lines = [
        [name, *_cells(end, goal, [ends[x] for x in ours if name not in OURS])] for name, end in ends.items()
    ]
    header = ["Contestant", "Rounds", "Time (s)", "Test loss", *(f"Over {name}" for name in ours)]
    return format_table(header, [line + [""] * (len(header) - len(line)) for line in lines])


def _cells(end: Point, goal: float, ours: list[Point]) -> list[str]:
    """Return one run's cells. If it did not reach the goal, its time and ratios are marked as lower bounds."""
    over = "" if end.loss <= goal else "over "
    ratios = [f"{over}{end.seconds / own.seconds:.1f}x" for own in ours]
    return [str(end.rounds), f"{over}{end.seconds:.1f}", f"{end.loss:.5f}", *ratios]
