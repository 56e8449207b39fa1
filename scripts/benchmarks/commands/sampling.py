"""What the automatic sample costs in accuracy, on tables that are made to be hard for it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from statistics import mean

import click
import numpy as np
import pyarrow as pa
from numpy.random import Generator
from scipy.special import expit

import dboost
from benchmarks import losses
from benchmarks.data import labels
from benchmarks.data.synthetic import TARGET, Columns, draw_normal, name_columns, signal
from benchmarks.options import COUNT, keywords_option, only_option
from benchmarks.report import format_table, print_heading
from benchmarks.timing import timed

FEATURES, VALID_ROWS, TEST_ROWS, PATIENCE = 8, 500_000, 4_000_000, 20


def _fixed_effects(size: int) -> np.ndarray:
    """Return effects that are the same in training, validation and test rows."""
    return np.random.default_rng(size).normal(size=size)


def _ordinary(generator: Generator, columns: np.ndarray) -> Columns:
    return {TARGET: labels.two_classes(generator, signal(columns))}


def _rare_class(generator: Generator, columns: np.ndarray) -> Columns:
    return {TARGET: (generator.random(columns.shape[1]) < expit(signal(columns) - 10.9)).astype(np.int8)}


def _small_segments(generator: Generator, columns: np.ndarray) -> Columns:
    """Each of 200 segments has one row in 5,000, and a level and a slope of its own."""
    segment = np.minimum(generator.integers(0, 5000, columns.shape[1]), 200)
    own = 2 * _fixed_effects(201)[segment] + 2 * _fixed_effects(202)[segment] * columns[0]
    return {
        "segment": segment,
        TARGET: labels.two_classes(generator, signal(columns) + own * (segment < 200) - 3),
    }


def _heavy_tails(generator: Generator, columns: np.ndarray) -> Columns:
    return {TARGET: np.exp(0.6 * signal(columns) + generator.normal(size=columns.shape[1]))}


def _large_categories(generator: Generator, columns: np.ndarray) -> Columns:
    shop, item = (generator.zipf(1.1, columns.shape[1]) % count for count in (200, 100_000))
    scores = signal(columns) + _fixed_effects(100_000)[item] + _fixed_effects(200)[shop] * columns[1] / 2
    return {"shop": shop, "item": item, TARGET: labels.two_classes(generator, scores)}


@dataclass(frozen=True)
class Table:
    draw: Callable[[Generator, np.ndarray], Columns]
    keywords: dict[str, object] = field(default_factory=dict)
    rows: int = 8_000_000

    def of(self, seed: int, rows: int) -> pa.Table:
        columns = draw_normal(generator := np.random.default_rng(seed), FEATURES, rows)
        return pa.table(name_columns(columns) | self.draw(generator, columns))


TABLES = {
    "rare-class": Table(_rare_class),
    "small-segments": Table(_small_segments, {"categorical": "segment"}),
    "heavy-tails": Table(_heavy_tails),
    "large-categories": Table(_large_categories, {"categorical": ["shop", "item"]}),
    "many-leaves": Table(_ordinary, {"max_leaves": 1000}, 26_000_000),
    "many-rounds": Table(_ordinary, {"n_estimators": 3000, "learning_rate": 0.02}),
}


@click.command()
@only_option(TABLES)
@click.option("--seeds", type=COUNT, default=1, help="Repeat each pair of fits with this many random states.")
@click.option(
    "--share", type=float, help="Compare this `subsample` instead. 0.999 shows what chance alone does."
)
@keywords_option
def sampling(names: list[str], seeds: int, share: float | None, keywords: dict[str, object]) -> None:
    """Compare the test loss of the default `subsample` with that of 1.0, after the same early stopping.

    The loss is the log loss, or for `heavy-tails` the RMSE. Rounds, times and shares are those of the last seed.
    """
    print_heading(f"Early stopping after {PATIENCE} rounds", cluster=False)
    lines = []
    for name in names:
        table, changes = TABLES[name], []
        data, valid, test = (table.of(*x) for x in enumerate([table.rows, VALID_ROWS, TEST_ROWS]))
        train = partial(dboost.train, data, TARGET, valid=valid, early_stopping_rounds=PATIENCE)
        for seed in range(seeds):
            chosen = {"random_state": seed} | table.keywords | keywords
            fits = [timed(partial(train, **chosen, subsample=x)) for x in (1.0, share or "auto")]
            exact, sampled = (_loss(model, test) for model, _ in fits)
            changes.append(sampled / exact - 1)
        shares = ", ".join(f"{share:.0%} from {first}" for first, share in fits[1][0].sample_shares.items())
        costs = [f"{model.best_iteration} in {seconds:.0f} s" for model, seconds in fits]
        spread = f" ({min(changes):+.2%} to {max(changes):+.2%})" if seeds > 1 else ""
        lines.append([name, f"{exact:.6g}", f"{mean(changes):+.2%}{spread}", *costs, shares])
        click.echo(" | ".join(lines[-1]), err=True)
    header = ["Table", "Loss on all rows", "Change", "Rounds on all rows", "On samples", "Shares, by round"]
    click.echo(format_table(header, lines))


def _loss(model: dboost.Model, test: pa.Table) -> float:
    truth = test[TARGET].to_numpy()
    return (
        losses.rmse(truth, model.predict(test))
        if model.classes is None
        else losses.log_loss(truth, model.predict_proba(test))
    )
