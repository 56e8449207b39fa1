"""The `objectives` command."""

from functools import partial

import click
import numpy as np
import pandas as pd

from benchmarks import options
from benchmarks.commands.objectives.cases import CASES, Case
from benchmarks.commands.objectives.learners import DEPTH, DBoost, Learner
from benchmarks.data.synthetic import SEEDS, draw_frame
from benchmarks.report import format_table, print_heading
from benchmarks.timing import timed

HEADER = ["Objective", "Peer", "dboost loss", "Peer loss", "Ratio", "dboost (s)", "Peer (s)"]
FEATURES = 10
WARM_UP_ROUNDS = 2

Sample = tuple[pd.DataFrame, np.ndarray]


@click.command()
@click.option("--rows", type=options.ROWS, default=50_000, help="Rows to train on, and again to test on.")
@click.option("--rounds", type=options.COUNT, default=100)
@options.only_option(CASES)
@options.keywords_option
def objectives(rows: int, rounds: int, names: list[str], keywords: dict[str, object]) -> None:
    """Compare each objective with a peer that has it, on generated data in memory.

    Both get the same rounds, depth and learning rate, one thread, and an untimed warm-up fit.
    """
    print_heading(f"{rows:,} x {FEATURES}, depth {DEPTH}, {rounds} rounds", cluster=False)
    click.echo(format_table(HEADER, [_compare(name, rows, rounds, keywords) for name in names]))


def _compare(name: str, rows: int, rounds: int, keywords: dict[str, object]) -> list[str]:
    click.echo(f"Fitting {name}", err=True)
    case = CASES[name]
    train, test = _draw(case, rows, "train"), _draw(case, rows, "test")
    loss, seconds = _measure(DBoost(name, **case.keywords | keywords), case, train, test, rounds)
    peer_loss, peer_seconds = _measure(case.peer, case, train, test, rounds)
    losses = [f"{loss:.5f}", f"{peer_loss:.5f}", f"{loss / peer_loss:.4f}"]
    return [name, case.peer.name, *losses, f"{seconds:.2f}", f"{peer_seconds:.2f}"]


def _draw(case: Case, rows: int, split: str) -> Sample:
    generator = np.random.default_rng(SEEDS[split])
    features, scores = draw_frame(generator, rows, FEATURES)
    return features, case.draw_labels(generator, scores)


def _measure(learner: Learner, case: Case, train: Sample, test: Sample, rounds: int) -> tuple[float, float]:
    """Return the test loss and the seconds of the fit."""
    learner.fit(*train, WARM_UP_ROUNDS)
    predict, seconds = timed(partial(learner.fit, *train, rounds))
    features, labels = test
    return case.loss(labels, predict(features)), seconds
