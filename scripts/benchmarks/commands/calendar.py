"""Predict hourly counts from a timestamp, with and without calendar features."""

from pathlib import Path

import click
import numpy as np
import pandas as pd

import dboost
from benchmarks.report import format_table

HEADER = ["Zone", "Split", "The mean", "calendar=False", "Hour and weekday by hand", "Default"]
LEARNT_SHARE, COUNT = 0.75, "count of rows"


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--time", default="time_hour", help="A column of whole hours that has a time zone.")
@click.option("--by", default=["origin"], multiple=True, help="Other columns to count by and learn from.")
@click.option("--zone", "zones", default=["America/New_York", "UTC"], multiple=True)
def calendar(file: Path, time: str, by: tuple[str, ...], zones: tuple[str, ...]) -> None:
    """Count a Parquet file's rows by the hour, and print mean absolute errors on a quarter of the counts."""
    keys = [time, *filter(None, by)]
    counts = pd.read_parquet(file, columns=keys).groupby(keys).size().reset_index(name=COUNT)
    positions = {
        "by time": np.arange(len(counts)) / len(counts),
        "at random": np.random.default_rng(0).random(len(counts)),
    }
    lines = []
    for zone in zones:
        local = counts[time].dt.tz_convert(zone)
        table = counts.assign(**{time: local})
        by_hand = table.assign(hour=local.dt.hour, weekday=local.dt.day_of_week)
        for split, position in positions.items():
            is_learnt = position < LEARNT_SHARE
            errors = [
                (counts[COUNT][~is_learnt] - counts[COUNT][is_learnt].mean()).abs().mean(),
                _error(table, is_learnt, calendar=False),
                _error(by_hand, is_learnt, calendar=False),
                _error(table, is_learnt),
            ]
            lines.append([zone, split, *(f"{error:.2f}" for error in errors)])
    click.echo(format_table(HEADER, lines))


def _error(table: pd.DataFrame, is_learnt: np.ndarray, **keywords: object) -> float:
    model, held_out = dboost.train(table[is_learnt], COUNT, progress=False, **keywords), table[~is_learnt]
    return np.abs(model.predict(held_out) - held_out[COUNT]).mean()
