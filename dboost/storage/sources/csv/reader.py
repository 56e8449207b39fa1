"""Reading a span's rows, with a report of what they say about the table."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from dboost.errors import DataError
from dboost.storage.sources.core.batches import Batches
from dboost.storage.sources.csv.blocks import Span
from dboost.storage.sources.csv.cells import Findings, clean, study
from dboost.storage.sources.csv.files import ADVICE
from dboost.storage.sources.csv.totals import Sums, ends_in_label


@dataclass
class Report:
    """What reading a span has found, beside its rows."""

    schemas: list[pa.Schema] = field(default_factory=list)
    findings: defaultdict[str, Findings] = field(default_factory=lambda: defaultdict(Findings))
    sums: Sums = field(default_factory=Sums)
    dropped_totals: bool = False
    failed: bool = False
    """A part of a file may fail because it was cut inside a cell. Reading the whole file tells."""

    def typed(self, names: set[str]) -> bool:
        """Return whether Arrow gave any of these columns a type other than text."""
        found = (x.type for schema in self.schemas if names for x in schema if x.name in names)
        return any(kind not in (pa.string(), pa.null()) for kind in found)


class SpanReader:
    """Reads one span. Dask would look inside a dataclass or a partial, and print it when a task fails."""

    def __init__(self, span: Span, texts: Collection[str]) -> None:
        self._span, self._texts = span, texts

    def __call__(self, _: None) -> tuple[Report, Batches]:
        return (report := Report()), self._read(report)

    def _read(self, report: Report) -> Batches:
        try:
            for block, is_last in self._span.blocks(self._texts) if self._span.file.header else ():
                yield self._studied(block, is_last, report)
        except DataError:
            if not self._span.offsets:
                raise
            report.failed = True

    def _studied(self, block: pa.RecordBatch, is_last: bool, report: Report) -> pa.RecordBatch:
        file, columns = self._span.file, dict(zip(block.schema.names, block.columns, strict=True))
        texts = [name for name, cells in columns.items() if cells.type in (pa.string(), pa.binary())]
        with file.entry.location.reading("CSV", ADVICE):
            columns |= {name: clean(columns[name], name, file.options) for name in texts}
        block = pa.RecordBatch.from_arrays(list(columns.values()), list(columns)) if texts else block
        if not file.options.expected.keeps_empty_rows:
            if all(cells.null_count for cells in columns.values()):
                block = block.filter(reduce(pc.or_, map(pc.is_valid, columns.values())))
            if is_last and ends_in_label(block):
                block, report.dropped_totals = block[:-1], True
        columns = dict(zip(columns, block.columns, strict=True))
        for name in (name for name in texts if not file.options.is_text(name)):
            findings, columns[name] = study(columns[name], file.name)
            report.findings[name] += findings
        report.sums.add_block(columns)
        report.schemas += [] if block.schema in report.schemas else [block.schema]
        return block
