"""The `paths` command."""

import tempfile
from pathlib import Path

import click

from benchmarks import options
from benchmarks.report import format_table, print_heading
from benchmarks.timing import fastest


@click.command(cls=options.SizesCommand)
@click.option("--rows", "sizes", type=options.ROWS, multiple=True, default=[20_000, 500_000], metavar="N ...")
@click.option("--rounds", type=options.COUNT, default=50)
@click.option(
    "--only", default="", metavar="TEXT,...", help="Only the cases with one of these in their name."
)
def paths(sizes: tuple[int, ...], rounds: int, only: str) -> None:
    """Time objectives, options, metrics, sources, interfaces and predictions on threads, beside a peer.

    The peer is LightGBM, and for predictions XGBoost. Every case of the first size, and every prediction, is run
    twice and the faster run counts.
    """
    from benchmarks.commands.paths.cases import Cases

    print_heading(f"{rounds} rounds", cluster=False)
    lines: dict[str, list[str]] = {}
    for rows in sizes:
        with tempfile.TemporaryDirectory(prefix="dboost-paths-") as folder:
            for case in Cases(rows, rounds, Path(folder)):
                if any(text in case.name for text in only.split(",")):
                    repeats = 2 if rows == sizes[0] or case.name.startswith("predictions") else 1
                    ours, theirs = (fastest([job], repeats)[0] for job in (case.ours, case.theirs))
                    lines.setdefault(case.name, [case.name]).extend([f"{ours:.3g}", f"{theirs / ours:.2f}x"])
                    click.echo(" ".join(lines[case.name]), err=True)
    header = [title for rows in sizes for title in (f"{rows:,} rows (s)", "Speed")]
    click.echo(format_table(["Case", *header], lines.values()))
