"""Copying some rows of many pages into a few new ones."""

from collections import defaultdict

import numpy as np

from dboost.kernels.jit import Array
from dboost.learning.rows import Rows
from dboost.learning.scratch import Scratch
from dboost.training.protocol.page import Page
from dboost.training.worker.backends.base import PageBackend

_Block = dict[str, Array]
"""Some rows' arrays, by their names in a page. Rows are on the last axis, except in the bins."""


class PageCopier:
    """Gathers rows on each thread until they fill a page, and then adds that page to the backend."""

    def __init__(self, backend: PageBackend, page_rows: int) -> None:
        self._backend, self._page_rows = backend, page_rows
        self._blocks = defaultdict[Scratch, list[_Block]](list)

    def add(self, page: Page, bins: Array, chosen: Array, rows: Rows, scratch: Scratch) -> None:
        """Add the `chosen` rows of a page that has these bins. `rows` has just those, with their new weights."""
        if not len(chosen):
            return
        numbers = page.load("rows", scratch)
        block = {
            "bins": self._backend.take_rows(bins, chosen),
            "scores": rows.scores,
            "labels": rows.targets,
            "weight": rows.weights,
            "rows": page.span.start + chosen if numbers is None else numbers[chosen],
            **({} if rows.groups is None else {"group": rows.groups}),
        }
        if sum([len(x["rows"]) for x in self._blocks[scratch]]) + len(chosen) > self._page_rows:
            self.flush(scratch)
        self._blocks[scratch].append(block)

    def flush(self, scratch: Scratch) -> None:
        if not (blocks := self._blocks.pop(scratch, None)):
            return
        arrays = {
            name: np.concatenate([x[name] for x in blocks], axis=-1) for name in blocks[0] if name != "bins"
        }
        arrays["bins"], scores = self._backend.join_rows([x["bins"] for x in blocks]), arrays.pop("scores")
        stored = {}
        for name, array in arrays.items():
            stored[name] = self._backend.store.allocate(f"sampled {name}", array.shape, array.dtype)
            stored[name].save(array)
        self._backend.add_page(Page(range(0), scores.shape[1], stored), is_sample=True).scores.save(scores)
