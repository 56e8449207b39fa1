"""Writes tables as folders of Parquet files, and reuses a folder that is already there."""

import math
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import click
import pyarrow as pa
import pyarrow.parquet as pq

CELLS_PER_FILE = 28_000_000


def ensure_folder(folder: Path, write: Callable[[Path], None]) -> Path:
    if not folder.exists():
        click.echo(f"Writing {folder}", err=True)
        # The rename comes last, so that an interrupted run leaves nothing that looks complete.
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            (draft := Path(scratch, "draft")).mkdir()
            write(draft)
            draft.rename(folder)
    return folder


def count_files(rows: int, features: int) -> int:
    """Return how many files a table gets. The number is even, so that the peers' two workers get equal halves."""
    return 2 * math.ceil(rows * features / (2 * CELLS_PER_FILE))


def write_parts(tables: Iterable[pa.Table], folder: Path, row_group_rows: int | None = None) -> Path:
    """Write each table as one file. Their names sort in the order of the tables."""
    folder.mkdir(exist_ok=True)
    for index, table in enumerate(tables):
        pq.write_table(table, folder / f"part-{index:05}.parquet", row_group_size=row_group_rows)
    return folder
