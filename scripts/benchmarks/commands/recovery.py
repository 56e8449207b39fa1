"""What it costs to lose a worker halfway through a fit."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import click

from benchmarks.contestants.with_dboost import train
from benchmarks.data.synthetic import ensure_dataset
from benchmarks.data.workloads import WORKLOADS, Workload
from benchmarks.options import COUNT, ROWS, data_dir_option
from benchmarks.report import format_table, print_heading
from benchmarks.timing import timed
from dboost.training.driver.loop import State
from faults.cluster import ForkedCluster, forked_cluster

WORKERS = 4


@click.command()
@click.option("--rows", type=ROWS, default=WORKLOADS["tall"].rows)
@click.option("--rounds", type=COUNT, default=WORKLOADS["tall"].rounds)
@data_dir_option
def recovery(rows: int, rounds: int, data_dir: Path) -> None:
    """Time a fit on four workers, undisturbed and with one killed halfway and not replaced.

    With fewer than four cores the survivors inherit the lost worker's share of them, so the ratio shows the cost
    of rebuilding its rows alone.
    """
    workload, halfway = replace(WORKLOADS["tall"], rows=rows, rounds=rounds), (rounds + 1) // 2
    print_heading(f"{workload}; {WORKERS} workers x 1 thread", cluster=False)
    folder = ensure_dataset(data_dir, workload, "train")
    with forked_cluster(WORKERS) as cluster:
        # This warms up on the whole table, because a small one does not load all the kernels.
        _timed_fit(cluster, folder, replace(workload, rounds=2), None)
        calm, expected = _timed_fit(cluster, folder, workload, None)
        disturbed, model = _timed_fit(cluster, folder, workload, halfway)
    lines = [["Undisturbed", f"{calm:.1f}"], [f"One killed at round {halfway}", f"{disturbed:.1f}"]]
    click.echo(f"{format_table(['Fit', 'Seconds'], lines)}\n\nRatio: {disturbed / calm:.2f}")
    if model != expected:
        raise click.ClickException("The models differ.")
    click.echo("The models are identical.")


def _timed_fit(
    cluster: ForkedCluster, folder: Path, workload: Workload, fatal_round: int | None
) -> tuple[float, bytes]:
    """Return the seconds that the fit takes, and the content of its model file."""

    def kill(state: State) -> None:
        if state.round == fatal_round:
            cluster.kill(min(cluster.workers))

    model, seconds = timed(partial(train, folder, workload, client=cluster.client, callbacks=[kill]))
    model.save(path := Path(cluster.folder, "model.json"))
    return seconds, path.read_bytes()
