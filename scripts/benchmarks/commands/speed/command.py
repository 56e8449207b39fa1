"""The `speed` command: its options, its table, and how dboost compares with the peers."""

from dataclasses import replace
from pathlib import Path
from statistics import median

import click

from benchmarks.commands.speed.race import Timing, race
from benchmarks.contestants import CONTESTANTS
from benchmarks.data.repeated import repeat_table
from benchmarks.data.sparse import ensure_sparse_splits
from benchmarks.data.synthetic import ensure_splits
from benchmarks.data.workloads import WORKLOADS
from benchmarks.isolation import has_private_network
from benchmarks.options import COUNT, ROWS, data_dir_option, only_option
from benchmarks.report import MIB, format_table, print_heading

HEADER = ["Contestant", "Time (s)", "Range (s)", "Peak memory (MiB)", "Test loss"]


@click.command()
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
    help="How often dboost and the fastest peer run. The other peers run once.",
)
@only_option(CONTESTANTS)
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
    Peak memory is the summed RSS of its processes during the timed fit. The loss is the log loss, or for
    `regression`, which is `tall` with numbers as labels and weighted rows, the weighted RMSE.

    On Dask, XGBoost and LightGBM listen on every network interface, so they run in a private network
    namespace. Where `unshare` and `ip` cannot make one, they are skipped unless --open-ports is given.

    The `mixed` workload holds out a fifth of --table and repeats the rest. Each library treats its text
    columns as categories, in its own way. The `sparse` workload is a SciPy matrix, and skips the peers on Dask.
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
    print_heading(f"{workload_name}: {workload}; {repeats} run(s) of dboost and of the fastest peer")
    names = names if open_ports else _skip_exposed(names)
    timings = race(names, workload, repeats, folders)
    click.echo(_format(timings))
    if failed := [name for name in names if name not in timings]:
        raise click.ClickException(f"These failed and are not compared: {', '.join(failed)}.")


def _skip_exposed(names: list[str]) -> list[str]:
    exposed = [name for name in names if CONTESTANTS[name].opens_ports and not has_private_network()]
    if exposed:
        click.echo(f"Skipped for want of a network namespace (see --open-ports): {', '.join(exposed)}\n")
    return [name for name in names if name not in exposed]


def _format(timings: dict[str, list[Timing]]) -> str:
    table = format_table(HEADER, [_row(name, runs) for name, runs in timings.items()])
    summaries = {name: _summarise(runs) for name, runs in timings.items()}
    peers = {name: timing for name, timing in summaries.items() if CONTESTANTS[name].is_peer}
    verdicts = [_compare(name, summaries[name], peers) for name in summaries if peers and name not in peers]
    return "\n".join([table, "", *verdicts]).rstrip()


def _summarise(runs: list[Timing]) -> Timing:
    return Timing(
        seconds=median(run.seconds for run in runs),
        peak_bytes=max(run.peak_bytes for run in runs),
        test_loss=median(run.test_loss for run in runs),
    )


def _row(name: str, runs: list[Timing]) -> list[str]:
    summary, seconds = _summarise(runs), [run.seconds for run in runs]
    return [
        name,
        f"{summary.seconds:.2f}",
        f"{min(seconds):.2f} to {max(seconds):.2f}" if len(runs) > 1 else "-",
        f"{summary.peak_bytes / MIB:,.0f}",
        f"{summary.test_loss:.5f}",
    ]


def _compare(name: str, ours: Timing, peers: dict[str, Timing]) -> str:
    fastest = min(peers, key=lambda peer: peers[peer].seconds)
    best = min(peers, key=lambda peer: peers[peer].test_loss)
    return (
        f"{name}: {peers[fastest].seconds / ours.seconds:.2f}x the speed of the fastest peer ({fastest}); "
        f"loss {ours.test_loss / peers[best].test_loss - 1:+.2%} against the best ({best})"
    )
