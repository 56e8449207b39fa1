"""A pandas frame and a CSV file that are far larger than the workers' memory."""

import tempfile
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path

import click
import duckdb
import numpy as np
import pandas as pd
import pyarrow.csv
from distributed import Client

import dboost
from benchmarks import options
from benchmarks.commands.memory.command import HEADER, footprint_row
from benchmarks.commands.memory.footprint import footprint_of
from benchmarks.data.synthetic import TARGET, WARM_UP_ROWS, draw_normal, draw_table, name_columns, signal
from benchmarks.data.workloads import Workload
from benchmarks.isolation import RunError, run_isolated
from benchmarks.local_cluster import MEMORY_LIMIT, THREADS, limited_client
from benchmarks.report import format_table, print_heading
from benchmarks.timing import timed
from dboost.params import RuntimeParams
from dboost.runtime.session import Session
from dboost.training.protocol.partition import SCORED, Partition
from dboost.training.protocol.requests import Request, not_replayed
from dboost.training.worker.shard import Shard

_CHUNK_ROWS, _BATCH_ROWS = 100_000, 65_536
_WARM_UP_BYTES = 10**8  # A frame of this size already reaches the workers batch by batch.


@dataclass(frozen=True)
class ReadAll(Request[int], replay=not_replayed):
    """Takes every batch of these columns, and replies with the number of rows."""

    columns: list[str]

    def answer(self, shard: Shard) -> int | None:
        parts = shard.parts_of(SCORED)
        return shard.scan(parts, self.columns, lambda _, batches, __: sum(len(x) for _, x in batches))


def _draw_frame(size: int) -> pd.DataFrame:
    """Draw a frame of this many bytes, without ever holding a second copy."""
    features = Workload.features
    columns = draw_normal(np.random.default_rng(0), features, size // (4 * features + 1))
    frame = pd.DataFrame(columns.T, columns=list(name_columns(columns)), copy=False)
    starts = range(0, len(frame), _CHUNK_ROWS)
    frame[TARGET] = np.concatenate([signal(columns[:, start : start + _CHUNK_ROWS]) > 0 for start in starts])
    return frame


def _write_csv(path: Path, size: int, chunk_rows: int) -> Path:
    """Write a file of at least this many bytes, unless it is there."""
    if not path.exists():
        with (draft := path.with_suffix(".draft")).open("wb") as file:
            for index in count():
                rows = draw_table(np.random.default_rng(index), chunk_rows, Workload(chunk_rows))
                pyarrow.csv.write_csv(rows, file, pyarrow.csv.WriteOptions(include_header=index == 0))
                if file.tell() >= size:
                    break
        draft.rename(path)
    return path


def _read_on_workers(path: Path, client: Client) -> None:
    with Session(client, RuntimeParams()) as session:
        source = session.open(path)
        session.runner.place(Partition(SCORED, source))
        assert session.runner.ask(ReadAll([column.name for column in source.columns])) == source.rows


def _read_with_duckdb(path: Path) -> None:
    with duckdb.connect(config={"threads": THREADS}) as database:
        deque(database.read_csv(str(path)).to_arrow_reader(_BATCH_ROWS), maxlen=0)


def _frame_lines(client: Client, size: int, rounds: int, folder: Path) -> Iterator[list[str]]:
    train = partial(dboost.train, target=TARGET, n_estimators=rounds, client=client, progress=False)
    for label, own in (("warm-up", _WARM_UP_BYTES), ("train", size)):
        yield footprint_row(label, footprint_of(partial(train, _draw_frame(own)), client))


def _csv_lines(client: Client, size: int, rounds: int, folder: Path) -> Iterator[list[str]]:
    small, path = _write_csv(folder / "warm-up.csv", 1, WARM_UP_ROWS), folder / f"{size}.csv"
    _write_csv(path, size, _CHUNK_ROWS)
    yield footprint_row("warm-up", footprint_of(partial(_read_on_workers, small, client), client))
    ours = footprint_of(partial(_read_on_workers, path, client), client)
    yield footprint_row("read", ours)
    _read_with_duckdb(small)
    _, seconds = timed(partial(_read_with_duckdb, path))
    blanks = [""] * (len(HEADER) - 2)
    yield ["DuckDB alone", f"{seconds:.1f}", *blanks]
    yield ["Cost", f"{ours.seconds / seconds:.2f}x", *blanks]


_SOURCES = {"frame": _frame_lines, "csv": _csv_lines}


def _measure(source: str, size: int, rounds: int, folder: Path) -> list[list[str]]:
    with (
        tempfile.TemporaryDirectory(prefix="workers-", dir=folder) as scratch,
        limited_client(Path(scratch)) as client,
    ):
        return list(_SOURCES[source](client, size, rounds, folder))


@click.command()
@click.argument("source", type=click.Choice(list(_SOURCES)))
@click.option("--megabytes", type=options.COUNT, default=4000, help="The size of the frame or the file.")
@click.option("--rounds", type=options.COUNT, default=10, help="The rounds to train on the frame.")
@options.data_dir_option
def oversized(source: str, megabytes: int, rounds: int, data_dir: Path) -> None:
    """Train on a large pandas frame, or read a large CSV file, on two small workers.

    A small warm-up runs first on the same cluster, so the scheduler has the same peak in both rows unless its
    memory grows with the input.

    Our read opens the file and takes every batch on the workers. DuckDB alone streams the same file to Arrow,
    with as many threads as all workers have and with no limit on its memory.
    """
    print_heading(f"{source} of {megabytes:,} MB, {MEMORY_LIMIT} a worker")
    try:
        lines = run_isolated(partial(_measure, source, megabytes * 10**6, rounds, data_dir))
    except RunError as error:
        raise click.ClickException(f"The job failed:\n{error}") from error
    click.echo(format_table(["Job", *HEADER[1:]], lines))
