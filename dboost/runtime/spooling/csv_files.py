"""CSV files as streams, one for each span of a file."""

import logging
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import accumulate, chain

import pyarrow as pa

from dboost.runtime.spooling.streams import Spooled, Spooler, Stream
from dboost.storage.sources.core.flat_schema import FlatSchema
from dboost.storage.sources.core.pieces import Part
from dboost.storage.sources.csv.blocks import Span, spans_of
from dboost.storage.sources.csv.cells import quantities
from dboost.storage.sources.csv.columns import ColumnTypes
from dboost.storage.sources.csv.dialect import CsvFile, open_file
from dboost.storage.sources.csv.options import CsvOptions
from dboost.storage.sources.csv.reader import SpanReader
from dboost.storage.sources.csv.spellings import Spelling
from dboost.storage.sources.csv.totals import ends_in_sums
from dboost.storage.sources.memory.spool_files import Blocks, SpooledPiece
from dboost.storage.sources.opening import Stored
from dboost.training.protocol.source import Source

logger = logging.getLogger("dboost")


def csv_source(stored: Stored, options: CsvOptions, spool: Spooler, cleanup: ExitStack) -> Source:
    """Parse every span, and then again those that gave a type to a column which others left as text."""
    dialects, done = dict[str, CsvOptions](), dict[Span, Spooled]()
    files = [open_file(entry, options, dialects) for _, entry in stored.found]
    spans = {file: spans_of(file) for file in files}
    texts = set(filter(options.is_text, {name for file in files for name in file.columns}))
    while todo := [x for x in chain(*spans.values()) if x not in done or done[x].description.typed(texts)]:
        streams = [Stream(span.file.name, SpanReader(span, texts), None) for span in todo]
        done |= zip(todo, spool(streams, cleanup), strict=True)
        spans |= {span.file: [Span(span.file)] for span in todo if done[span].description.failed}
        reports = ((x.file, done[x].description) for x in chain(*spans.values()) if x in done)
        types = ColumnTypes(reports, options)
        texts = texts | types.texts
    layouts = {header: types.layout(file) for header, file in {x.header: x for x in files}.items()}
    spellings = {name: found[0] for name, found in types.readings.items() if found}
    return stored.source(
        _part(x, layouts[x.header], [done[span] for span in spans[x]], spellings) for x in files
    )


def _part(
    file: CsvFile, layout: FlatSchema, spans: Sequence[Spooled], spellings: Mapping[str, Spelling]
) -> Part:
    """Join a file's spans, so that errors count rows from the start of the file, and leave out its totals."""
    offsets = tuple(accumulate((span.rows for span in spans), initial=0))
    sums = [span.description.sums for span in spans]
    has_sums = not file.options.expected.keeps_empty_rows and ends_in_sums(sums, offsets[-1])
    if has_sums or spans[-1].description.dropped_totals:
        logger.warning("The last row of %s holds totals, and is left out.", file.name)
    piece = SpooledPiece(file.name, _FileBlocks(tuple(span.blocks for span in spans), offsets, spellings))
    return Part(piece, layout, 0, offsets[-1] - has_sums, entry=file.entry)


@dataclass(frozen=True, eq=False)
class _FileBlocks:
    """The spans of one file. Amounts and local dates were spooled as text, and get their values here."""

    spans: tuple[Blocks, ...]
    offsets: tuple[int, ...]
    spellings: Mapping[str, Spelling]

    def block(self, fields: Sequence[str], start: int, stop: int) -> pa.RecordBatch:
        index = bisect_right(self.offsets, start) - 1
        block = self.spans[index].block(fields, start - self.offsets[index], stop - self.offsets[index])
        for name in self.spellings.keys() & fields:
            values = self.spellings[name].read(quantities(block[name].cast(pa.string())))
            block = block.set_column(block.schema.get_field_index(name), name, values)
        return block
