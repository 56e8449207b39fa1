"""Copying a page's bins without the features that a fit leaves out."""

from dataclasses import replace
from functools import partial

import numpy as np

from dboost.learning.scratch import Scratch
from dboost.training.protocol.page import Page
from dboost.training.worker.shard import Shard


def page_for_fit(shard: Shard, dataset: str, page: Page, scratch: Scratch) -> Page:
    """Return the page as it would be if only the fit's features had been prepared. A copy lasts for the fit."""
    spec, backend = shard.fit.spec, shard.fit.backends[dataset]
    if (narrowing := spec.narrowings.get(dataset)) is None:
        return page
    source, cells = None, np.zeros((page.rows, len(spec.layout) if backend.is_dense else 0), np.uint8)
    if not backend.is_dense:
        source = shard.source_of(dataset, page.span)
    elif narrowing.positions:
        stored = scratch.array("cells", (page.rows, len(narrowing.stored)), np.uint8)
        narrowing.stored.untile(page.arrays["bins"].load(scratch), stored)
        stored.take(narrowing.positions, axis=1, out=cells, mode="clip")
    bins = backend.write_bins(spec.layout, cells, source, partial(backend.store.allocate, "bins"), scratch)
    unused = {f"keys:{column}" for column in narrowing.dropped}
    arrays = {name: array for name, array in page.arrays.items() if name not in unused}
    return replace(page, arrays=arrays | {"bins": bins})
