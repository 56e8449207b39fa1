"""The second pass over a source: from batches of columns to pages of bins."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from dboost.kernels.jit import Array
from dboost.learning.scratch import Scratch
from dboost.training.dataset.converters import Converter, binning_with
from dboost.training.dataset.page_reader import PageReader
from dboost.training.protocol.bin_layout import BinLayout
from dboost.training.protocol.page import Page
from dboost.training.protocol.requests import Journal, Request
from dboost.training.worker.backends import block_binner
from dboost.training.worker.backends.base import PageBackend
from dboost.training.worker.fit import PageSet
from dboost.training.worker.row_state import STATE_BYTES, overwrite
from dboost.training.worker.shard import Shard


def _keeps_pages(journal: Journal, request: "WritePages") -> None:
    journal.pages[request.dataset] = request


@dataclass(frozen=True)
class WritePages(Request[None], replay=_keeps_pages):
    dataset: str
    layout: BinLayout
    converter: Converter
    """Fills the field "bins" of the records, and one field for each other array of a page."""
    backend_type: type[PageBackend]
    bytes_beside_cells: int
    outputs: int
    most_rows: int

    def answer(self, shard: Shard) -> None:
        page_bytes = np.dtype(self.converter.fields).itemsize + self.bytes_beside_cells
        row_bytes = page_bytes + STATE_BYTES * self.outputs
        shard.resources.expect(row_bytes * sum(x.expected_rows for x in shard.partitions_of(self.dataset)))
        page_set = shard.page_sets[self.dataset] = PageSet([], shard.resources.new_store(), self.backend_type)
        reader = PageReader(shard, self.dataset, binning_with(self.converter, block_binner(shard.resources)))
        pages = reader.into_new_pages(
            self.outputs, partial(self._write, shard), self.bytes_beside_cells, self.most_rows
        )
        page_set.pages.extend(sorted(pages or [], key=lambda page: page.span.start))

    def _write(self, shard: Shard, span: range, records: Array, scratch: Scratch) -> list[Page]:
        allocate = shard.page_sets[self.dataset].store.allocate
        source = None if self.backend_type.is_dense else shard.source_of(self.dataset, span)
        cells, allocate_bins = records["bins"], partial(allocate, "bins")
        arrays = {"bins": self.backend_type.write_bins(self.layout, cells, source, allocate_bins, scratch)}
        for name in (name for name in records.dtype.names or () if name not in ("bins", "query")):
            values = records[name].T
            arrays[name] = allocate(name.partition(":")[0], values.shape, values.dtype)
            overwrite(arrays[name], values, scratch)
        return [Page(span, len(records), arrays)]
