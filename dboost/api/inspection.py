"""`dboost.inspect`, which shows how training would read some data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from dask.utils import format_bytes

from dboost.api.progress import Display
from dboost.api.selection import open_selected
from dboost.params import ColumnParams, RowParams, RuntimeParams, split_keywords
from dboost.reports.text import printable
from dboost.runtime.session import Session
from dboost.training.protocol.partition import TRAIN, Partition
from dboost.training.protocol.source import Source
from dboost.training.scoring import inspection

_HEADER = ("Column", "Role", "Type", "Missing", "Distinct", "")


@dataclass(frozen=True, repr=False)
class Inspection:
    """What `inspect` found. It prints as a table."""

    rows: int
    columns: tuple[inspection.ColumnReport, ...]
    disk_bytes: int
    """Training keeps about this much on all workers together. What fits their memory stays off the disk."""

    def __repr__(self) -> str:
        cells = [_HEADER, *(tuple(map(printable, _cells(column))) for column in self.columns)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = [f"{self.rows:,} rows, {len(self.columns):,} columns", ""]
        lines += ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
        lines += ["", f"Training needs about {format_bytes(self.disk_bytes)} of disk, over all workers."]
        if any(column.role == inspection.UNUSABLE for column in self.columns):
            lines.append("Leave out the unusable columns with exclude= or --exclude.")
        return "\n".join(lines)


def inspect(
    data: Any, target: str | Sequence[str] | None = None, *, client: Any = None, **parameters: Any
) -> Inspection:
    """Show how `train` would read data: each column's role, type, missing share and cardinality.

    Takes the parameters of `train` for rows, columns and running. The data is streamed, and no target is needed.
    """
    wanted, runtime, _ = split_keywords(
        {"target": target, **parameters}, ColumnParams, RuntimeParams, RowParams, also=("client",)
    )
    with Session(client, runtime) as session:
        source = open_selected(parameters, session)(data)
        columns = inspection.describe_columns(source, wanted)
        if source.rows:
            columns = _measure(session, source, columns)
    return Inspection(
        source.rows, tuple(columns), source.rows * inspection.row_bytes(columns, wanted.max_bins)
    )


def _measure(
    session: Session, source: Source, columns: Sequence[inspection.ColumnReport]
) -> list[inspection.ColumnReport]:
    runner, requests = session.runner, inspection.profile_requests(columns)
    measured = {column.name: column for column in columns}
    runner.place(Partition(TRAIN, source))
    display = Display(session.runtime.progress)
    with display.reading("Inspecting", source.rows * len(requests), runner.rows_read):
        for request in requests:
            for name, (present, distinct) in runner.ask(request).items():
                share, count = (source.rows - present) / source.rows, min(present, distinct.count)
                measured[name] = replace(measured[name], missing_share=share, cardinality=count)
    return list(measured.values())


def _cells(column: inspection.ColumnReport) -> tuple[str, ...]:
    kind = f"{column.type} (categories)" if column.categorical and column.type else column.type or ""
    missing = "" if column.missing_share is None else f"{100 * column.missing_share:.3g}%"
    distinct = "" if column.cardinality is None else f"{column.cardinality:,}"
    return column.name, column.role, kind, missing, distinct, column.reason or ""
