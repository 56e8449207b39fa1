"""The `tuning` command."""

from functools import partial
from pathlib import Path
from statistics import geometric_mean

import click

from benchmarks import options
from benchmarks.commands.accuracy.command import read_peer_losses, read_tables
from benchmarks.commands.accuracy.peers import measure_peers
from benchmarks.commands.accuracy.protocol import held_out_loss
from benchmarks.commands.accuracy.tables import read_parts
from benchmarks.commands.tuning.searches import SEARCHES
from benchmarks.report import print_heading
from benchmarks.timing import timed


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@options.only_tables_option
@click.option(
    "--seconds", type=click.FloatRange(0, min_open=True), default=60.0, help="The time a table gets."
)
@click.option("--contestant", type=click.Choice(list(SEARCHES)), default="dboost")
def tuning(folder: Path, only: str | None, seconds: float, contestant: str) -> None:
    """Tune on the Parquet tables in FOLDER, and compare test losses with those of the best untuned peer.

    The tables, their three parts and the peers' losses are those of the accuracy benchmark. A search gets the
    training and validation parts, and chooses the learning rate and the rounds too. The contestant lightgbm is
    Optuna's TPE over LightGBM, with early stopping.
    """
    tables = read_tables(folder)
    names = options.choose_names(only, tables)
    peers = read_peer_losses(folder)
    print_heading(f"Tuning {contestant} for {seconds:g} s a table", cluster=False)
    ratios = []
    for name in names:
        table, parts = tables[name], read_parts(tables[name])
        best_peer = min((peers.get(name) or measure_peers(table, parts)).values())
        found, took = timed(partial(SEARCHES[contestant], table, parts, seconds))
        ratios.append(held_out_loss(table, parts.test, found.predict()) / best_peer)
        click.echo(
            f"{name}: {ratios[-1]:.4f} after {found.trials} trial(s) in {took:.1f} s, with {found.setting}"
        )
    click.echo(f"\nGeometric mean of {len(ratios)} ratio(s): {geometric_mean(ratios):.4f}")
