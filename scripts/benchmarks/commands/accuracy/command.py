"""The `accuracy` command."""

import json
from pathlib import Path

import click

from benchmarks import options
from benchmarks.commands.accuracy.ours import measure_dboost
from benchmarks.commands.accuracy.peers import measure_peers
from benchmarks.commands.accuracy.report import Comparison, format_accuracy
from benchmarks.commands.accuracy.tables import Table, read_manifest, read_parts
from benchmarks.report import print_heading

PEERS_FILE = "PEERS.json"


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@options.only_tables_option
@click.option(
    "--leave-out", multiple=True, metavar="NAME", help="Keep a table out of the mean and the worst."
)
@click.option(
    "--save-peers",
    type=click.Path(dir_okay=False, path_type=Path),
    help=f"Write the peers' losses here after each table, in the form of {PEERS_FILE}.",
)
@options.keywords_option
def accuracy(
    folder: Path,
    only: str | None,
    leave_out: tuple[str, ...],
    save_peers: Path | None,
    keywords: dict[str, object],
) -> None:
    """Compare test losses with default settings on the Parquet tables in FOLDER.

    FOLDER/MANIFEST.json lists an object for each table, with `file`, `target` and `task` (binary,
    multiclass, regression, poisson, tweedie or ranking), and perhaps `weight`, `group`, `time` and
    `categorical_int` (integer columns that are categories). All other columns are features.

    A seeded draw puts 60% of the rows or queries in training, 20% in validation and 20% in the test. A
    table with `time` must be in the order of that column, and is cut in that order. Every library gets a
    learning rate of 0.1 and at most 1,000 rounds, and stops after 30 with no improvement.

    XGBoost, LightGBM and CatBoost are run only on the tables whose losses are not in FOLDER/PEERS.json. That
    file goes by the tables' names, so remove it when a table, a peer or its settings change.
    """
    tables = read_tables(folder)
    names = options.choose_names(only, tables)
    left_out = [name for text in leave_out for name in options.choose_names(text, tables)]
    peers = read_peer_losses(folder)
    print_heading(f"Changed settings: {keywords or 'none'}", cluster=False)
    comparisons = {}
    for name in names:
        parts = read_parts(tables[name])
        peers[name] = peers.get(name) or measure_peers(tables[name], parts)
        if save_peers:
            save_peers.write_text(json.dumps(peers, indent=1) + "\n")
        comparisons[name] = Comparison(measure_dboost(tables[name], parts, keywords), peers[name])
        click.echo(f"{name}: {comparisons[name].ratio:.4f}", err=True)
    click.echo(format_accuracy(comparisons, left_out))


def read_peer_losses(folder: Path) -> dict[str, dict[str, float]]:
    """Return the saved test loss of each peer on each table, if the folder has any."""
    return json.loads((folder / PEERS_FILE).read_text()) if (folder / PEERS_FILE).exists() else {}


def read_tables(folder: Path) -> dict[str, Table]:
    manifest = folder / "MANIFEST.json"
    try:
        return read_manifest(manifest)
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise click.UsageError(f"Cannot read {manifest}: {error!r}") from error
