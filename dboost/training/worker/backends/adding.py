"""Adding finished rounds to the scores of some pages."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from dboost.kernels import passes
from dboost.kernels.block_walk import LINE, MOST_LEAVES, SPARE_LINES, WALK_STEP, Walk, plan_walk, walk_pages
from dboost.kernels.histograms import DenseForm
from dboost.kernels.routing import PADDING, RUN, RowLists
from dboost.learning.scratch import Scratch
from dboost.training.protocol.messages import RoundUpdate
from dboost.training.worker.backends.queues import QueuedPages
from dboost.training.worker.row_state import room_of

LISTS = "order", "runs"

# Costs for each row, in units of one step of a block walk.
_SET_COST, _TRANSPOSING_COST, _LEVEL_COST = 8, 6, 100
_MOST_BUNDLES = 4096  # This bounds the working buffer.


class RoundAdder(Protocol):
    def add(self, pages: QueuedPages, scratch: Scratch) -> None: ...


class ListAdder:
    """Moves the rows down in lists, which suits any form of bins and trees of any size."""

    def __init__(self, form: Any, updates: Sequence[RoundUpdate], from_roots: bool = True) -> None:
        """Unless it starts from the roots, a training page goes on from its own lists."""
        self._form, self._updates = form, updates
        self._hidden = LISTS if from_roots else ()

    def add(self, pages: QueuedPages, scratch: Scratch) -> None:
        rows, spare = pages.most_rows, room_of(scratch).spare
        for update in self._updates:
            order = scratch.array("lent order", (update.trees, rows + PADDING), np.uint16)
            runs = scratch.array("lent runs", (min(len(update.values), update.trees * rows) + 2,), RUN)
            queue, lists = pages.queue(without=self._hidden), RowLists(order, runs)
            passes.add_round(self._form, queue, update.routing, update.values, update.leaves, spare, lists)


class BlockAdder:
    """Walks blocks of a dense page, as `dboost.kernels.block_walk` describes, wherever that is the faster way."""

    def __init__(self, form: DenseForm, updates: Sequence[RoundUpdate], outputs: int) -> None:
        self._form, self._by_lists = form, ListAdder(form, updates)
        are_plain = updates and not any(update.leaves for update in updates)
        self._walk = _plan(form, updates, outputs) if are_plain else None
        self._saving = 0
        if self._walk is not None:
            sets = np.count_nonzero(~self._walk.steps["is_range"])
            by_lists = _LEVEL_COST * outputs * sum([update.depth + 1 for update in updates])
            self._saving = by_lists - len(self._walk.steps) - _SET_COST * int(sets)

    def add(self, pages: QueuedPages, scratch: Scratch) -> None:
        tiles, width, _ = self._form
        bundles = 0 if pages.have_columns else tiles * width
        if self._walk is None or self._saving < _TRANSPOSING_COST * bundles or bundles > _MOST_BUNDLES:
            return self._by_lists.add(pages, scratch)
        lines = scratch.array("walked lines", (SPARE_LINES + max(1, bundles), LINE), np.uint8)
        return walk_pages(tiles, width, pages.queue(), self._walk, lines)


def _plan(form: DenseForm, updates: Sequence[RoundUpdate], outputs: int) -> Walk | None:
    """Return the rounds as one walk, or None if a tree has too many leaves for that."""
    most_steps = sum([min(len(update.values) // 2, outputs * MOST_LEAVES) for update in updates])
    steps, count = np.zeros(most_steps, WALK_STEP), 0
    sizes = np.empty((len(updates), outputs), np.int64)
    values = np.empty((len(updates), outputs, MOST_LEAVES))
    for update, own_sizes, own_values in zip(updates, sizes, values, strict=True):
        walk = Walk(steps[count:], own_sizes, own_values)
        if (added := plan_walk(update.routing, update.values, form.bundles, walk)) < 0:
            return None
        count += added
    return Walk(steps[:count], sizes.reshape(-1), values.reshape(-1, MOST_LEAVES))
