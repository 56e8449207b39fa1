"""Whole passes. Each thread makes one call, which takes pages from a queue until none is left.

`form` describes the pages' bins. It is a named tuple whose class has the methods `mark_right`, `add_rows` and
`hand_over`. `leaves` and `signs` are None without vector leaves, and Numba then leaves their code out.
"""

from typing import Any, NamedTuple

import numpy as np

from dboost.kernels.filling import Fill, Room, Share, add_rows, hand_over
from dboost.kernels.gradients import GradientRules, Tally, start_page
from dboost.kernels.intrinsics import atomic_add, call_kernel
from dboost.kernels.jit import Array, helper, inline, kernel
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
from dboost.kernels.vector_leaves import LeafVectors, add_vectors_to_page
from dboost.kernels.views import array_at, borrowed


class Loss(NamedTuple):
    """One of the kernels of `dboost.kernels.losses`, by its address, and its settings."""

    address: int
    settings: Array
    label_columns: int
    """The kernel takes the labels of this many columns, one column after the other."""


@helper
def _move(form: Any, page: PageRecord, lists: RowLists, routing: Routing, spare: Array) -> None:
    position, count = 0, count_runs(lists.runs)
    while position < count:
        count = descend(form, page, lists, position, count, routing, spare)
        position += 1


@helper
def _fill_run(form: Any, page: PageRecord, position: int, fill: Fill, share: Share, room: Room) -> None:
    lists = lists_of(page)
    run = lists.runs[position]
    slot = fill.slot_of_node_id[run.node_id]
    if slot >= 0:
        rows = lists.order[run.output, run.start :]
        add_rows(form, page, run.output, rows, run.stop - run.start, slot, fill, share, room)


@inline
def _add_leaves(page: PageRecord, lists: RowLists, values: Array, leaves: LeafVectors | None) -> None:
    if leaves is None:
        add_values(scores_of(page), lists, values)
    else:
        add_vectors_to_page(page, lists, leaves)


@inline
def _own_layer(whole: Share, room: Room) -> Share:
    return Share(room.thread, whole.first_slot, whole.stop_slot, whole.first_bundle, whole.stop_bundle)


@kernel
def move_pages(form: Any, queue: PageQueue, routing: Routing, spare: Array) -> None:
    """Move the training rows down to the leaves of the trees so far."""
    form, routing, spare = borrowed((form, routing, spare))
    taken = take_page(queue)
    while taken < len(queue.pages):
        _move(form, queue.pages[taken], lists_of(queue.pages[taken]), routing, spare)
        taken = take_page(queue)


@kernel
def fill_pages(form: Any, queue: PageQueue, routing: Routing, fill: Fill, whole: Share, room: Room) -> None:
    """Move the rows as `move_pages` does, and fill the thread's layer. A run is filled while it is in the cache."""
    form, routing, fill, room = borrowed((form, routing, fill, room))
    taken, share = take_page(queue), _own_layer(whole, room)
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
                count = descend(form, page, lists, position, count, routing, room.spare)
                _fill_run(form, page, position, fill, share, room)
                position, following = following, following + 1
        taken = take_page(queue)
    if queue.is_last:
        hand_over(form, fill, share, room)


@kernel
def fill_shares(
    form: Any, pages: Array, slot_bounds: Array, bundle_bounds: Array, taken: Array, fill: Fill, room: Room
) -> None:
    """Fill one layer from pages whose rows have been moved. Threads take shares between these bounds, not pages."""
    form, fill, room = borrowed((form, fill, room))
    part, group = divmod(atomic_add(taken, 0, 1), len(slot_bounds) - 1)
    while part < len(bundle_bounds) - 1:
        share = Share(
            0, slot_bounds[group], slot_bounds[group + 1], bundle_bounds[part], bundle_bounds[part + 1]
        )
        for page in pages:
            runs = lists_of(page).runs
            for position in range(count_runs(runs)):
                if share.first_slot <= fill.slot_of_node_id[runs[position].node_id] < share.stop_slot:
                    _fill_run(form, page, position, fill, share, room)
        hand_over(form, fill, share, room)
        part, group = divmod(atomic_add(taken, 0, 1), len(slot_bounds) - 1)


@kernel
def add_round(
    form: Any,
    queue: PageQueue,
    routing: Routing,
    values: Array,
    leaves: LeafVectors | None,
    spare: Array,
    lent: RowLists,
) -> None:
    """Add a round's trees to the scores.

    A page that has row lists goes on from them. Any other starts at the roots, in the lists that are `lent`.
    """
    form, routing, spare, lent = borrowed((form, routing, spare, lent))
    taken = take_page(queue)
    while taken < len(queue.pages):
        page = queue.pages[taken]
        lists = lists_of(page) if page.order else lent
        if not page.order:
            start_at_roots(lists, page.rows, values[:0], spare)
        _move(form, page, lists, routing, spare)
        _add_leaves(page, lists, values, leaves)
        taken = take_page(queue)


@inline
def _derivatives(page: PageRecord, loss: Loss, buffers: Array) -> tuple[Array, Array, Array]:
    """Return a page's losses, gradients and hessians, which lie in the three lines of `buffers`."""
    labels, scores = array_at(page.labels, (loss.label_columns * page.rows,), np.float64), scores_of(page)
    losses = buffers[0, : page.rows]
    gradients = array_at(buffers[1].ctypes.data, scores.shape, np.float64)
    hessians = array_at(buffers[2].ctypes.data, scores.shape, np.float64)
    call_kernel(loss.address, (labels, scores, losses, gradients, hessians, loss.settings))
    return losses, gradients, hessians


@inline
def _weights_of(page: PageRecord, ones: Array) -> Array:
    return array_at(page.weights, (page.rows,), np.float64) if page.weights else ones[: page.rows]


@kernel
def sum_losses(queue: PageQueue, loss: Loss, totals: Array, ones: Array, buffers: Array) -> None:
    """Add the weighted losses to the exact sum ``totals[0]``, and the weights to ``totals[1]``."""
    taken = take_page(queue)
    while taken < len(queue.pages):
        page = queue.pages[taken]
        weights = _weights_of(page, ones)
        add_exactly(totals[0], _derivatives(page, loss, buffers)[0], weights)
        add_exactly(totals[1], weights, ones)
        taken = take_page(queue)


@kernel
def finish_pages(
    form: Any,
    queue: PageQueue,
    routing: Routing,
    values: Array,
    leaves: LeafVectors | None,
    fill: Fill,
    whole: Share,
    loss: Loss,
    rules: GradientRules,
    signs: Array | None,
    tally: Tally,
    ones: Array,
    buffers: Array,
    room: Room,
) -> None:
    """Add a round's trees to the scores, sum the loss, start the next round and fill its roots' histograms.

    `buffers` has three lines of outputs * rows floats, and `ones` has a weight for each row of the largest page.
    """
    form, routing, fill, room = borrowed((form, routing, fill, room))
    taken, share, spare = take_page(queue), _own_layer(whole, room), room.spare
    while taken < len(queue.pages):
        page = queue.pages[taken]
        lists = lists_of(page)
        _move(form, page, lists, routing, spare)
        _add_leaves(page, lists, values, leaves)
        losses, gradients, hessians = _derivatives(page, loss, buffers)
        weights = _weights_of(page, ones)
        add_exactly(tally.loss, losses, weights)
        start_page(page, gradients, hessians, weights, rules, tally, losses, spare, signs)
        for position in range(count_runs(lists.runs)):
            _fill_run(form, page, position, fill, share, room)
        taken = take_page(queue)
    hand_over(form, fill, share, room)


@kernel
def start_one_page(
    queue: PageQueue,
    gradients: Array,
    hessians: Array,
    weights: Array,
    rules: GradientRules,
    signs: Array | None,
    tally: Tally,
    buffer: Array,
    spare: Array,
) -> None:
    """Start a round on the queue's only page, from derivatives that the caller has computed."""
    start_page(queue.pages[0], gradients, hessians, weights, rules, tally, buffer, spare, signs)
