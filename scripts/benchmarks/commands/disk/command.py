"""The `disk` command and its table."""

import sys
from pathlib import Path

import click

from benchmarks.commands.disk.fits import MODES, PEER, Cost, Plan, measure_cost
from benchmarks.data.synthetic import ensure_dataset
from benchmarks.data.workloads import Workload
from benchmarks.isolation import RunError
from benchmarks.local_cluster import MEMORY_LIMIT
from benchmarks.options import COUNT, ROWS, data_dir_option, only_option
from benchmarks.report import MIB, format_table, print_heading


@click.command()
@click.option("--rows", type=ROWS, default=40_000_000)
@click.option("--rounds", type=COUNT, default=40, help="How many are timed, after the first.")
@only_option([*MODES, PEER])
@click.option(
    "--drop-cache", is_flag=True, help="Drop the system's cache of dboost's pages after each round."
)
@data_dir_option
def disk(rows: int, rounds: int, names: list[str], drop_cache: bool, data_dir: Path) -> None:
    """Time dboost on two small workers, exact and sampled, and XGBoost's external memory.

    The first round comes with reading and binning, and is timed apart. --rounds more follow, so that a
    multiple of ten holds its full share of resampling.

    With --drop-cache, a round's first read of each page comes from the disk, and later ones may not. A
    round's time includes the dropping. XGBoost maps its pages into memory, so its reads are not counted and
    its cache is never dropped.
    """
    if sys.platform != "linux":
        raise click.UsageError("Reads are counted in /proc, so this benchmark needs Linux.")
    workload = Workload(rows, rounds=rounds + 1)
    print_heading(f"{workload}; {MEMORY_LIMIT} a worker; sampled is {MODES['sampled']}")
    folders = {split: ensure_dataset(data_dir, workload, split) for split in ("train", "test")}
    # Fewer rows would leave the kernels for samples to load during the timed fit.
    folders["warm-up"] = ensure_dataset(data_dir, Workload(min(rows, 2_000_000)), "train")
    plan, lines = Plan(workload, folders, drop_cache), {}
    for name in names:
        try:
            lines[name] = _cells(name, measure_cost(name, plan), plan)
            click.echo(lines[name], err=True)
        except RunError as error:
            click.echo(f"{name} failed:\n{error}", err=True)
    if cells := list(lines.values()):
        click.echo(format_table(list(cells[0]), [list(line.values()) for line in cells]))
    if failed := [name for name in names if name not in lines]:
        raise click.ClickException(f"These failed: {', '.join(failed)}.")


def _cells(name: str, cost: Cost, plan: Plan) -> dict[str, str]:
    each, rows = cost.per_round, plan.workload.rows
    reads = {"Read (B/row/tree)": f"{each.read_bytes / rows:.1f}"}
    if plan.drop_cache:
        reads["From disk (B/row/tree)"] = f"{each.disk_bytes / rows:.1f}"
        reads["Dropping (s/round)"] = f"{each.dropping_seconds:.3f}"
    return {
        "Fit": name,
        "To first round (s)": f"{cost.first_round_seconds:.1f}",
        "Round (s)": f"{each.seconds:.3f}",
        **(dict.fromkeys(reads, "-") if name == PEER else reads),
        "Largest trainer (MiB)": f"{cost.process_peak / MIB:,.0f}",
        "All processes (MiB)": f"{cost.total_peak / MIB:,.0f}",
        "Test log loss": f"{cost.test_loss:.5f}",
    }
