"""The second pass over a source: from batches of columns to pages of bins."""

from dataclasses import dataclass

import numpy as np

from dboost.kernels.jit import Array
from dboost.learning.scratch import Scratch
from dboost.model.ensemble import Target
from dboost.training.dataset.converters import Converter, Keys, Sides, Together
from dboost.training.dataset.page_reader import PageReader
from dboost.training.protocol.bin_layout import BinLayout
from dboost.training.protocol.page import Page
from dboost.training.protocol.resources import PageArray
from dboost.training.worker.backends.packings import Sparse
from dboost.training.worker.shard import Shard

STATE_BYTES = 18
"""What a fit keeps for each row and output: a score, a gradient pair and a place."""


@dataclass(frozen=True)
class DenseBinning:
    layout: BinLayout
    converter: Converter
    """Fills the records' field "bins"."""
    row_bytes: int = 0
    """What a row's bins take beside its record."""

    def store(self, shard: Shard, dataset: str, span: range, records: Array, scratch: Scratch) -> PageArray:
        slot = shard.stores[dataset].allocate("bins", self.layout.page_shape(len(records)), np.uint8)
        slot.save(self.layout.tile(records["bins"], slot.blank(scratch)))
        return slot


@dataclass(frozen=True)
class SparseBinning:
    """Takes a page's entries straight from the matrix."""

    layout: BinLayout
    row_bytes: int
    converter: Converter = Together()

    def store(self, shard: Shard, dataset: str, span: range, records: Array, scratch: Scratch) -> PageArray:
        bins = Sparse(self.layout).bin(shard.source_of(dataset, span), scratch)
        (slot := shard.stores[dataset].allocate("bins", bins.shape, bins.dtype)).save(bins)
        return slot


@dataclass(frozen=True)
class PageSpec:
    binning: DenseBinning | SparseBinning
    keyed: tuple[str, ...]
    """The category columns that keep their keys, having too many for bins."""
    target: Target
    time: str | None
    outputs: int


def write_pages(shard: Shard, dataset: str, spec: PageSpec) -> list[Page]:
    binning = spec.binning
    converter = Together(Sides(spec.target, spec.time), Keys(spec.keyed), binning.converter)
    row_bytes = np.dtype(converter.fields).itemsize + binning.row_bytes + STATE_BYTES * spec.outputs
    shard.resources.expect(row_bytes * sum(share.expected_rows for share in shard.shares_of(dataset)))
    store = shard.stores[dataset] = shard.resources.new_store()

    def write(span: range, records: Array, scratch: Scratch) -> list[Page]:
        arrays = {"bins": binning.store(shard, dataset, span, records, scratch)}
        for name in (name for name in records.dtype.names or () if name not in ("bins", "query")):
            arrays[name] = store.allocate(name.partition(":")[0], records.shape, records.dtype[name])
            (array := arrays[name].blank(scratch))[:] = records[name]
            arrays[name].save(array)
        return [Page(dataset, span, len(records), arrays)]

    pages = PageReader(shard, dataset, converter, spec.target.group).into_new_pages(
        spec.outputs, write, binning.row_bytes
    )
    return sorted(pages or [], key=lambda page: page.span.start)
