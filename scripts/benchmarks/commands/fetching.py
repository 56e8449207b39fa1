"""The bytes that a filtered fit fetches from a table of daily partitions on S3."""

import datetime as dt
import os
from dataclasses import dataclass
from pathlib import Path

import click
import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import dboost
from benchmarks import options
from benchmarks.local_s3 import LocalS3, local_s3
from benchmarks.report import format_table

FIRST_DAY, FEATURES, DELETED_SHARE = dt.date(2026, 1, 1), 12, 0.02


@dataclass(frozen=True)
class Fetched:
    plain_bytes: int
    """The size of the rows that pass, as one plain Parquet file for each day."""
    fetched_bytes: int
    is_same_model: bool


def _draw_day(day: int, rows: int) -> pa.Table:
    features = np.random.default_rng(day).normal(size=(FEATURES + 1, rows)).astype(np.float32)
    columns = {"id": day * rows + np.arange(rows), "day": pa.repeat(FIRST_DAY + dt.timedelta(day), rows)}
    columns |= {f"x{index}": values for index, values in enumerate(features[1:])}
    return pa.table(columns | {"y": features[0] + features[1] * features[2]})


def _write_delta(folder: Path, commits: list[pa.Table], deleted: np.ndarray) -> None:
    from deltalake import write_deltalake

    from benchmarks.data.delta import WITH_VECTORS, delete_from_delta

    for rows in commits:
        write_deltalake(folder, rows, mode="append", partition_by=["day"], configuration=WITH_VECTORS)
    delete_from_delta(folder, deleted)


def _write_iceberg(folder: Path, commits: list[pa.Table], deleted: np.ndarray) -> None:
    from benchmarks.data.iceberg import create_iceberg, delete_from_iceberg

    table = create_iceberg(folder, commits[0].schema, "day")
    for rows in commits:
        table.append(rows)
    delete_from_iceberg(table, deleted)


WRITERS = {"delta": _write_delta, "iceberg": _write_iceberg}


def measure(
    store: LocalS3, folder: Path, kind: str, days: int, chosen: int, rows: int, batch: int
) -> Fetched:
    """Write a table of so many days, `batch` days a commit, and train on the last `chosen` of them."""
    by_day = [_draw_day(day, rows) for day in range(days)]
    deleted = np.flatnonzero(np.random.default_rng(0).random(days * rows) < DELETED_SHARE)
    commits = [pa.concat_tables(by_day[day : day + batch]) for day in range(0, days, batch)]
    WRITERS[kind](folder / kind, commits, deleted)
    (plain := folder / f"{kind}-plain").mkdir()
    for day in range(days - chosen, days):
        live = by_day[day].filter(~pc.field("id").isin(deleted))
        pq.write_table(live, plain / f"{day}.parquet", compression="zstd" if kind == "iceberg" else "snappy")
    filesystem = fsspec.filesystem("s3", skip_instance_cache=True, **store.options)
    filesystem.mkdir(kind)
    filesystem.put(f"{folder / kind}/", f"{kind}/table", recursive=True)
    store.sent.clear()
    where, settings = (
        f"day >= '{FIRST_DAY + dt.timedelta(days - chosen)}'",
        {"n_estimators": 5, "progress": False},
    )
    model = dboost.train(f"s3://{kind}/table", "y", where=where, storage_options=store.options, **settings)
    expected = dboost.train(plain, "y", **settings)
    return Fetched(
        sum(map(os.path.getsize, plain.iterdir())),
        sum(size for _, size in store.sent),
        model.origin.fingerprint == expected.origin.fingerprint
        and np.array_equal(model.predict(plain), expected.predict(plain)),
    )


@click.command()
@click.option("--days", type=options.COUNT, default=365, help="The table's partitions.")
@click.option("--chosen", type=options.COUNT, default=30, help="The days that the filter chooses.")
@click.option("--rows", type=options.ROWS, default=10_000, help="The rows of each day.")
@click.option("--batch", type=options.COUNT, default=7, help="The days that each commit adds.")
@options.only_option(list(WRITERS))
@click.pass_context
def fetching(context: click.Context, names: list[str], **shape: int) -> None:
    """Count the bytes that a filtered fit fetches from Delta and Iceberg tables with deleted rows.

    Every answer of a local S3 server counts, also listings and the tables' own metadata.
    """
    folder, lines = options.temporary_folder(context), []
    with local_s3() as store:
        for name in names:
            found = measure(store, folder, name, **shape)
            sizes = [f"{size / 1e6:.2f}" for size in (found.plain_bytes, found.fetched_bytes)]
            ratio = f"{found.fetched_bytes / found.plain_bytes:.2f}x"
            lines.append([name, *sizes, ratio, "yes" if found.is_same_model else "no"])
    click.echo(format_table(["Table", "As Parquet (MB)", "Fetched (MB)", "Ratio", "Same model"], lines))
    if any(line[-1] == "no" for line in lines):
        raise click.ClickException("A table gave another model than its rows as Parquet do.")
