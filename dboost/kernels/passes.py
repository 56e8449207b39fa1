"""Whole passes. Each thread makes one call, which takes pages from a queue until none is left.

`form` describes the pages' bins. It is a named tuple whose class has the methods `mark_right` and `add_rows`.
"""

from typing import Any, NamedTuple

import numpy as np

from dboost.kernels.gradients import GradientRules, Tally, start_page
from dboost.kernels.intrinsics import call_kernel
from dboost.kernels.jit import Array, helper, kernel, method
from dboost.kernels.pages import PageQueue, PageRecord, scores_of, take_page
from dboost.kernels.routing import (
    Routing,
    RowLists,
    add_values,
    count_runs,
    descend,
    lists_of,
    start_at_roots,
)
from dboost.kernels.sums import add_exactly
from dboost.kernels.views import array_at


class Fill(NamedTuple):
    """Says which histograms a thread fills, and where."""

    slot_of_node_id: Array
    """The histogram of each node id, or -1 for none."""
    scales: tuple[float, float]
    cells: Any


class Loss(NamedTuple):
    """One of the kernels of `dboost.kernels.losses`, by its address, and its settings."""

    address: int
    settings: Array


@method
def add_rows(
    form: Any, page: PageRecord, output: int, rows: Array, count: int, slot: int, fill: Fill
) -> None:
    """Add one output's gradients of the first `count` of `rows` to the histogram in `slot`."""


@helper
def _move(form: Any, page: PageRecord, lists: RowLists, routing: Routing, spare: Array) -> None:
    position, count = 0, count_runs(lists.runs)
    while position < count:
        count = descend(form, page, lists, position, count, routing, spare)
        position += 1


@helper
def _fill_run(form: Any, page: PageRecord, position: int, fill: Fill) -> None:
    lists = lists_of(page)
    run = lists.runs[position]
    slot = fill.slot_of_node_id[run.node_id]
    if slot >= 0:
        rows = lists.order[run.output, run.start :]
        add_rows(form, page, run.output, rows, run.stop - run.start, slot, fill)


@kernel
def move_pages(form: Any, queue: PageQueue, routing: Routing, spare: Array) -> None:
    """Move the training rows down to the leaves of the trees so far."""
    taken = take_page(queue)
    while taken < len(queue.pages):
        _move(form, queue.pages[taken], lists_of(queue.pages[taken]), routing, spare)
        taken = take_page(queue)


@kernel
def fill_pages(form: Any, queue: PageQueue, routing: Routing, spare: Array, fill: Fill) -> None:
    """Move the rows as `move_pages` does, and fill histograms. A run is filled while its rows are in the cache."""
    taken = take_page(queue)
    while taken < len(queue.pages):
        page = queue.pages[taken]
        lists = lists_of(page)
        count = count_runs(lists.runs)
        for first in range(count):
            node_id = lists.runs[first].node_id
            if routing.lefts[node_id >> 1] == node_id >> 1 and fill.slot_of_node_id[node_id] < 0:
                continue  # Most runs of a large tree are in leaves that this pass leaves alone.
            position, following = first, count
            while position < count:
                count = descend(form, page, lists, position, count, routing, spare)
                _fill_run(form, page, position, fill)
                position, following = following, following + 1
        taken = take_page(queue)


@kernel
def add_round(
    form: Any, queue: PageQueue, routing: Routing, values: Array, spare: Array, lent: RowLists
) -> None:
    """Add a round's trees to the scores.

    A page that has row lists goes on from them. Any other starts at the roots, in the lists that are `lent`.
    """
    taken = take_page(queue)
    while taken < len(queue.pages):
        page = queue.pages[taken]
        lists = lists_of(page) if page.order else lent
        if not page.order:
            start_at_roots(lists, page.rows, values[:0], spare)
        _move(form, page, lists, routing, spare)
        add_values(scores_of(page), lists, values)
        taken = take_page(queue)


@kernel
def finish_pages(
    form: Any,
    queue: PageQueue,
    routing: Routing,
    values: Array,
    spare: Array,
    fill: Fill,
    loss: Loss,
    rules: GradientRules,
    tally: Tally,
    buffers: Array,
    ones: Array,
) -> None:
    """Add a round's trees to the scores, sum the loss, start the next round and fill its roots' histograms.

    `buffers` has three lines of outputs * rows floats, and `ones` has a weight for each row of the largest page.
    """
    taken = take_page(queue)
    while taken < len(queue.pages):
        page = queue.pages[taken]
        lists, scores, rows = lists_of(page), scores_of(page), page.rows
        _move(form, page, lists, routing, spare)
        add_values(scores, lists, values)
        labels, losses = array_at(page.labels, (rows,), np.float64), buffers[0, :rows]
        gradients = array_at(buffers[1].ctypes.data, scores.shape, np.float64)
        hessians = array_at(buffers[2].ctypes.data, scores.shape, np.float64)
        call_kernel(loss.address, (labels, scores, losses, gradients, hessians, loss.settings))
        weights = array_at(page.weights, (rows,), np.float64) if page.weights else ones[:rows]
        add_exactly(tally.loss, losses, weights)
        start_page(page, gradients, hessians, weights, rules, tally, losses, spare)
        for position in range(count_runs(lists.runs)):
            _fill_run(form, page, position, fill)
        taken = take_page(queue)


@kernel
def start_one_page(
    queue: PageQueue,
    gradients: Array,
    hessians: Array,
    weights: Array,
    rules: GradientRules,
    tally: Tally,
    buffer: Array,
    spare: Array,
) -> None:
    """Start a round on the queue's only page, from derivatives that the caller has computed."""
    start_page(queue.pages[0], gradients, hessians, weights, rules, tally, buffer, spare)
