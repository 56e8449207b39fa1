"""The `quantiles` command."""

import statistics

import click
import pandas as pd
from sklearn.metrics import mean_pinball_loss

import dboost
from benchmarks import options
from benchmarks.data.demand import TARGET, Demand
from benchmarks.report import format_table, print_heading

TABLES = {
    "usual": Demand(),
    "wide": Demand(spread=2.2, selling=(2, 2)),
    "rare": Demand(spread=1.8, selling=(1, 4), steadiness=1),
    "amounts": Demand(spread=2, selling=(4, 4), in_units=False),
    "few": Demand(products=100, spread=1.8),
    "many": Demand(products=3000, selling=(2, 3)),
}
LEVELS = (0.5, 0.9, 0.99)
PATIENCE, MOST_ROUNDS = 20, 2000


@click.command()
@click.option(
    "--rows", type=options.ROWS, default=100_000, help="Rows to train on, and twice as many to test on."
)
@click.option("--rounds", type=options.COUNT, default=100)
@click.option("--stop-early", is_flag=True, help="Use early stopping on validation rows, and not --rounds.")
@click.option("--seed", type=click.IntRange(0), default=10)
@options.only_option(TABLES)
@options.keywords_option
def quantiles(
    rows: int, rounds: int, stop_early: bool, seed: int, names: list[str], keywords: dict[str, object]
) -> None:
    """Compare the pinball loss with LightGBM's on intermittent demand, each with its defaults."""
    length = f"a patience of {PATIENCE} rounds" if stop_early else f"{rounds} rounds"
    print_heading(f"Our test loss over LightGBM's, from {rows:,} rows and {length}", cluster=False)
    ratios = {}
    for name in names:
        click.echo(f"Fitting {name}", err=True)
        table = TABLES[name].draw(3 * rows + rows // 2, seed)
        train, test, valid = table[:rows], table[rows : 3 * rows], table[3 * rows :] if stop_early else None
        ratios[name] = [
            _ours(train, valid, test, level, rounds, keywords) / _lightgbm(train, valid, test, level, rounds)
            for level in LEVELS
        ]
    ratios["geometric mean"] = list(map(statistics.geometric_mean, zip(*ratios.values(), strict=True)))
    lines = [[name, *(f"{x:.3f}" for x in own)] for name, own in ratios.items()]
    click.echo(format_table(["Table", *(f"Level {level}" for level in LEVELS)], lines))


def _ours(
    train: pd.DataFrame,
    valid: pd.DataFrame | None,
    test: pd.DataFrame,
    level: float,
    rounds: int,
    keywords: dict[str, object],
) -> float:
    stopping = {"n_estimators": MOST_ROUNDS, "valid": valid, "early_stopping_rounds": PATIENCE}
    length = {"n_estimators": rounds} if valid is None else stopping
    model = dboost.train(
        train, TARGET, quantile=level, **{"n_threads": 1, "progress": False} | length | keywords
    )
    return mean_pinball_loss(test[TARGET], model.predict(test), alpha=level)


def _lightgbm(
    train: pd.DataFrame, valid: pd.DataFrame | None, test: pd.DataFrame, level: float, rounds: int
) -> float:
    import lightgbm

    def dataset(frame: pd.DataFrame) -> lightgbm.Dataset:
        return lightgbm.Dataset(frame.drop(columns=TARGET), frame[TARGET])

    settings, watched = {"objective": "quantile", "alpha": level, "num_threads": 1, "verbose": -1}, []
    if valid is not None:
        settings["early_stopping_round"], watched, rounds = PATIENCE, [dataset(valid)], MOST_ROUNDS
    model = lightgbm.train(settings, dataset(train), rounds, watched)
    return mean_pinball_loss(
        test[TARGET], model.predict(test.drop(columns=TARGET), num_threads=1), alpha=level
    )
