"""The second pass over a source: from batches of columns to pages of bins."""

from dataclasses import dataclass

import numpy as np

from dboost.kernels.jit import Array
from dboost.learning.scratch import Scratch
from dboost.model.ensemble import Target
from dboost.training.converters import Converter, Keys, Sides, Together
from dboost.training.layout import Layout
from dboost.training.pouring import Pour
from dboost.training.shard import Page, Shard

_STATE_BYTES = 18  # What a fit keeps for each row and output: a score, a gradient pair and a place.


@dataclass(frozen=True)
class PageSpec:
    layout: Layout
    bins: Converter
    keyed: tuple[str, ...]
    """The category columns that keep their keys, having too many for bins."""
    target: Target
    time: str | None
    outputs: int


def write_pages(shard: Shard, dataset: str, spec: PageSpec) -> list[Page]:
    converter = Together(Sides(spec.target, spec.time), Keys(spec.keyed), spec.bins)
    rows = sum(share.expected_rows for share in shard.shares_of(dataset))
    shard.resources.expect(rows * (np.dtype(converter.fields).itemsize + _STATE_BYTES * spec.outputs))
    store = shard.stores[dataset] = shard.resources.new_store()

    def write(span: range, records: Array, scratch: Scratch) -> list[Page]:
        slots = {"bins": store.allocate("bins", spec.layout.page_shape(len(records)), np.uint8)}
        slots["bins"].save(spec.layout.tile(records["bins"], slots["bins"].blank(scratch)))
        for name in (name for name in records.dtype.names or () if name not in ("bins", "query")):
            slots[name] = store.allocate(name.partition(":")[0], records.shape, records.dtype[name])
            (array := slots[name].blank(scratch))[:] = records[name]
            slots[name].save(array)
        return [Page(dataset, span, len(records), slots)]

    pages = Pour(shard, dataset, converter, spec.target.group).into_new_pages(spec.outputs, write) or []
    return sorted(pages, key=lambda page: page.span.start)
