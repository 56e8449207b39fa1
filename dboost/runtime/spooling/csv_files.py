"""CSV files as streams, one for each span of a file.

The first rows suggest the types. Where later rows need wider ones, the files are parsed once more.
"""

import logging
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import accumulate, islice

import pyarrow as pa

from dboost.runtime.spooling.streams import Spooled, Spooler, Stream
from dboost.storage.sources.core.batches import Batches
from dboost.storage.sources.core.flat_schema import FlatSchema
from dboost.storage.sources.core.pieces import Part
from dboost.storage.sources.csv.blocks import Span
from dboost.storage.sources.csv.cells import Choice, Findings
from dboost.storage.sources.csv.dialect import CsvFile
from dboost.storage.sources.csv.options import CsvOptions
from dboost.storage.sources.csv.reader import Report, open_files, read_span
from dboost.storage.sources.csv.totals import adds_up
from dboost.storage.sources.memory.spool_files import Blocks, SpooledPiece
from dboost.storage.sources.opening import Stored
from dboost.training.protocol.source import Source

logger = logging.getLogger("dboost")


def csv_source(stored: Stored, options: CsvOptions, spool: Spooler, cleanup: ExitStack) -> Source:
    spans, types = open_files([entry for _, entry in stored.found], options)
    files = [first.file for first, *_ in spans]
    while True:
        attempt = cleanup.enter_context(ExitStack())
        streams = [Stream(x.file.name, _Parser(x, types.plan), None) for own in spans for x in own]
        spooled = iter(spool(streams, attempt))
        results = [list(islice(spooled, len(own))) for own in spans]
        failed = [any(result.description.failed for result in own) for own in results]
        if not any(failed) and types.confirm(_findings(results), saw_all_rows=True):
            break
        spans = [[Span(own[0].file)] if bad else own for own, bad in zip(spans, failed, strict=True)]
        attempt.close()
    types.warn_of_codes()
    layouts = {header: types.layout(file) for header, file in {f.header: f for f in files}.items()}
    return stored.source(
        _part(file, layouts[file.header], own) for file, own in zip(files, results, strict=True)
    )


def _findings(results: Sequence[Sequence[Spooled]]) -> dict[str, Findings]:
    merged = defaultdict[str, Findings](Findings)
    for result in (result for own in results for result in own):
        for name, findings in result.description.findings.items():
            merged[name] += findings
    return merged


def _part(file: CsvFile, layout: FlatSchema, results: Sequence[Spooled]) -> Part:
    """Join a file's spans, so that errors count rows from the start of the file, and leave out its totals."""
    offsets = tuple(accumulate((result.rows for result in results), initial=0))
    sums, non_zeros, last = Counter[str](), Counter[str](), results[-1].description
    for result in results:
        sums.update(result.description.sums)
        non_zeros.update(result.description.non_zeros)
    ends_in_sums = not file.options.expected.keeps_empty_rows and adds_up(
        last.last_row, sums, non_zeros, offsets[-1]
    )
    if ends_in_sums or last.dropped_totals:
        logger.warning("The last row of %s holds totals, and is left out.", file.name)
    piece = SpooledPiece(file.name, _JoinedBlocks(tuple(result.blocks for result in results), offsets))
    return Part(piece, layout, 0, offsets[-1] - ends_in_sums, entry=file.entry)


@dataclass(frozen=True, eq=False)
class _JoinedBlocks:
    spans: tuple[Blocks, ...]
    offsets: tuple[int, ...]

    def block(self, fields: Sequence[str], start: int, stop: int) -> pa.RecordBatch:
        index = bisect_right(self.offsets, start) - 1
        return self.spans[index].block(fields, start - self.offsets[index], stop - self.offsets[index])


class _Parser:
    """Parses one span. Dask would look inside a dataclass or a partial, and print it when a task fails."""

    def __init__(self, span: Span, plan: Mapping[str, Choice]) -> None:
        self._span, self._plan = span, plan

    def __call__(self, _: None) -> tuple[Report, Batches]:
        report = Report()
        return report, read_span(self._span, self._plan, report)
