"""The `gpu` command."""

from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import click

from benchmarks.data.synthetic import ensure_splits
from benchmarks.data.workloads import WORKLOADS
from benchmarks.options import data_dir_option, only_option
from benchmarks.report import format_table, print_heading

RACES = {name: WORKLOADS[name] for name in ("tall", "deep", "classes", "wide")}
RACES |= {"large": replace(WORKLOADS["tall"], rows=40_000_000)}
SMALL_ROWS, LARGE_ROWS, ROUNDS = 200_000, 2_000_000, 12
FREE_WHEN_STREAMING = 12 * 2**20


@click.command()
@only_option(["equal", *RACES])
@data_dir_option
def gpu(names: list[str], data_dir: Path) -> None:
    """Check that a card gives the CPU's models, and then time it against XGBoost on the same card.

    `equal` compares whole model files, with the pages on the card and with them streamed. Each timed fit follows
    an untimed one of two rounds. The command fails if any model differs.
    """
    import dboost
    from dboost.cuda.cupy_card import open_card

    try:
        open_card()
    except dboost.DeviceError as error:
        raise click.ClickException(str(error)) from None
    print_heading("Training on a card", cluster=False)
    differing = _differing_cases() if "equal" in names else []
    lines = [_race(name, data_dir) for name in names if name in RACES]
    header = [
        "Workload",
        *(f"{x}: {y}" for x in ("Rounds", "Whole") for y in ("XGBoost (s)", "ours (s)", "ratio")),
    ]
    click.echo(format_table([*header, "Loss against XGBoost's"], lines))
    if differing:
        raise click.ClickException(f"The card gave another model for: {', '.join(differing)}.")


def _differing_cases() -> list[str]:
    from benchmarks.commands.gpu.cases import CASES, draw_table
    from dboost.cuda.cupy_card import CupyCard

    table, differing = draw_table(LARGE_ROWS), []
    for name, case in CASES.items():
        rows = table if case.is_large else table[:SMALL_ROWS]
        expected, resident = (case.model(rows, n_estimators=ROUNDS, device=x) for x in ("cpu", "cuda"))
        with patch.object(CupyCard, "free_bytes", lambda card: FREE_WHEN_STREAMING):
            streamed = case.model(rows, n_estimators=ROUNDS, device="cuda")
        wrong = [
            f"{name} ({how})" for how, x in (("resident", resident), ("streamed", streamed)) if x != expected
        ]
        click.echo(f"{name}: {'DIFFERS' if wrong else 'equal'}", err=True)
        differing += wrong
    click.echo(f"{2 * len(CASES) - len(differing)} of {2 * len(CASES)} models equal the CPU's.\n")
    return differing


def _race(name: str, data_dir: Path) -> list[str]:
    from benchmarks.commands.gpu.race import fit_dboost, fit_xgboost, measure

    workload, times = RACES[name], []
    folders = ensure_splits(data_dir, workload)
    for fit in (fit_xgboost, fit_dboost):
        measure(fit, folders, replace(workload, rounds=2))
        times.append(measure(fit, folders, workload))
    theirs, ours = times
    cells = [f"{x:.2f}" for a, b in zip(theirs[:2], ours[:2], strict=True) for x in (a, b, a / b)]
    click.echo(f"{name}: XGBoost {theirs}, dboost {ours}", err=True)
    return [name, *cells, f"{ours.loss / theirs.loss - 1:+.2%}"]
