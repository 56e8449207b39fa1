"""The command line. Results go to standard output and progress to standard error."""

import logging
import tempfile
import time
from collections import Counter
from itertools import islice
from pathlib import Path

import click

from benchmarks.report import format_table
from faults.cluster import forked_cluster
from faults.runs import disturbed_runs
from faults.sabotage import KINDS
from faults.watching import PHASES


@click.command(context_settings={"show_default": True})
@click.option("--runs", type=click.IntRange(min=1), default=100, help="How many runs a fault must hit.")
@click.option("--seed", type=int, default=0, help="The seed of the first run. Each further run adds one.")
@click.option("--tls", is_flag=True, help="Encrypt every connection of the cluster.")
def main(runs: int, seed: int, tls: bool) -> None:
    """Train and predict while worker processes are killed, frozen, added and retired.

    Each run must give the undisturbed model file and predictions, bit for bit. The first that does not, or that
    hangs, ends the command. A seed settles the job and its faults, but not how the processes interleave.
    """
    logging.disable(logging.ERROR)  # Every fault is logged, by Dask and by dboost.
    hits, started = Counter[tuple[str, str]](), time.monotonic()
    with tempfile.TemporaryDirectory(prefix="dboost-chaos-") as folder, forked_cluster(0, tls) as cluster:
        for run in islice(disturbed_runs(cluster, Path(folder), seed), runs):
            faults = "; ".join(f"{kind} in {phase}" for kind, phase in run.hits)
            click.echo(f"Seed {run.seed}: {run.description}: {faults}", err=True)
            if run.problem:
                raise click.ClickException(f"Seed {run.seed} failed: {run.problem}")
            hits.update(run.hits)
    rows = [[phase, *(str(hits[kind, phase]) for kind in KINDS)] for phase in PHASES]
    click.echo(format_table(["Faults that hit", *KINDS], rows))
    click.echo(
        f"\nAll {runs} runs gave the undisturbed model and predictions, "
        f"under {hits.total()} faults, in {time.monotonic() - started:.0f} s."
    )
