"""Moving a page's rows down the trees of one round.

For each tree, a page lists its rows node by node. The rows of one node are a *run* of that list, and a split cuts
the run in two. So a pass touches only the rows of the nodes that are split or filled.

Nodes are numbered across all the round's trees, and the root of tree k is node k. A *node id* is 2 * node + 1 for
rows that the round's histograms leave out, and 2 * node for the others.
"""

from typing import Any, NamedTuple

import numpy as np

from dboost.kernels.intrinsics import permute_bytes, prefetch
from dboost.kernels.jit import Array, inline, kernel, method
from dboost.kernels.pages import MOST_PAGE_ROWS, PageRecord
from dboost.kernels.views import array_at, borrowed

LOOKAHEAD = 64
"""How many rows ahead a loop over a run prefetches."""
PADDING = LOOKAHEAD + 8
"""A list of rows ends in this many zeros, so that loops may read past the end of any run."""
SPARE_SHAPE = 2, MOST_PAGE_ROWS + 8
"""The shape of the uint16 array that a split works in. It takes the marks, and the rows that go right."""

RUN = np.dtype([(name, np.int32) for name in ("node_id", "output", "start", "stop")])

_COUNTING = np.arange(512, dtype=np.uint16)
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
_MARKED = _BITS.sum(axis=1, dtype=np.int64)
# For each mark, the order of the bytes of eight rows that brings the marked rows to the front.
_MARKED_FIRST = (2 * np.argsort(1 - _BITS, kind="stable")[..., None] + [0, 1]).astype(np.uint8).ravel()


class RowLists(NamedTuple):
    order: Array
    """Uint16 of shape (trees, rows + `PADDING`)."""
    runs: Array
    """The runs that have rows, in any order, and then one whose `stop` is 0."""


class Routing(NamedTuple):
    """The splits of one round so far, by node. A leaf is its own left child, and a right child follows the left."""

    features: Array
    lefts: Array
    goes_right: Array
    """A bit for each bin, in four words."""

    @classmethod
    def of(cls, nodes: Array) -> "Routing":
        count = len(nodes)
        routing = cls(np.zeros(count, np.int32), np.empty(count, np.int32), np.zeros((count, 4), np.uint64))
        _copy_splits(nodes, *routing)
        return routing


@kernel
def _copy_splits(nodes: Array, features: Array, lefts: Array, goes_right: Array) -> None:
    for number in range(len(nodes)):
        node = nodes[number]
        lefts[number] = node["left"] or number
        if node["left"]:
            features[number] = node["feature"]
            for word in range(4):
                goes_right[number, word] = node["goes_right"][word]


@method
def mark_right(
    form: Any, page: PageRecord, rows: Array, count: int, feature: int, goes_right: Array, marks: Array
) -> None:
    """Set bit i % 8 of ``marks[i // 8]`` if ``rows[i]`` goes right, and clear it if not, for i below `count`.

    The rest of `marks` is free for the form to use.
    """


@inline
def is_right(goes_right: Array, value: Any) -> Any:
    return (goes_right[value >> np.uint64(6)] >> (value & np.uint64(63))) & np.uint64(1)


@inline
def lists_of(page: PageRecord) -> RowLists:
    order = array_at(page.order, (page.trees, page.rows + PADDING), np.uint16)
    return RowLists(order, array_at(page.runs, (page.most_runs,), RUN))


@inline
def count_runs(runs: Array) -> int:
    count = 0
    while runs[count].stop:
        count += 1
    return count


@inline
def _append_run(runs: Array, count: int, node_id: int, output: int, start: int, stop: int) -> int:
    run = runs[count]
    run.node_id, run.output, run.start, run.stop = node_id, output, start, stop
    count += stop > start
    runs[count].stop = 0
    return count


@inline
def _partition(rows: Array, count: int, spare: Array) -> int:
    """Move the marked rows behind the others, keeping the order of each kind. Returns how many are unmarked."""
    marks, marked = spare[0], spare[1]
    left = right = 0
    for group in range(count // 8):
        mark = np.int64(marks[group])
        permute_bytes(rows, 8 * group, _MARKED_FIRST, 16 * mark, marked, right)
        permute_bytes(rows, 8 * group, _MARKED_FIRST, 16 * (255 - mark), rows, left)
        right += _MARKED[np.uint64(mark)]
        left = 8 * group + 8 - right
    for i in range(count // 8 * 8, count):
        is_marked = (marks[i // 8] >> (i % 8)) & 1
        rows[left] = marked[right] = rows[i]
        left, right = left + 1 - is_marked, right + is_marked
    behind = rows[left:]
    for i in range(right):
        behind[i] = marked[i]
    return left


@inline
def descend(
    form: Any, page: PageRecord, lists: RowLists, position: int, count: int, routing: Routing, spare: Array
) -> int:
    """Split the run at `position` until it is in a leaf. Right halves join the `count` runs. Returns how many."""
    run = lists.runs[position]
    while routing.lefts[run.node_id >> 1] != run.node_id >> 1:
        node, rows, size = run.node_id >> 1, lists.order[run.output, run.start :], run.stop - run.start
        mark_right(form, page, rows, size, routing.features[node], routing.goes_right[node], spare[0])
        middle = run.start + _partition(rows, size, spare)
        run.node_id = 2 * routing.lefts[node] + (run.node_id & 1)
        if middle == run.start:
            run.node_id += 2
        else:
            count = _append_run(lists.runs, count, run.node_id + 2, run.output, middle, run.stop)
            run.stop = middle
    return count


@kernel
def start_at_roots(lists: RowLists, rows: int, weights: Array, spare: Array) -> None:
    """Put every row in its tree's root. Rows of weight zero are left out, unless `weights` is empty."""
    first, marks, zeros = lists.order[0], spare[0], 0
    for start in range(0, rows, len(_COUNTING)):  # With a table, the loop stays in 16 bits.
        some = first[start : min(start + len(_COUNTING), rows)]
        for i in range(len(some)):
            some[i] = _COUNTING[i] + np.uint16(start)
    first[rows : rows + PADDING] = 0
    for row in range(len(weights)):
        zeros += weights[row] == 0.0
    if zeros:
        for group in range((rows + 7) // 8):
            mark = 0
            for i in range(8):
                mark |= (weights[np.uint64(min(8 * group + i, rows - 1))] == 0.0) << i
            marks[group] = mark
        _partition(first, rows, spare)
    count = 0
    for output in range(len(lists.order)):
        others = lists.order[output]
        for i in range(rows + PADDING if output else 0):
            others[i] = first[i]
        count = _append_run(lists.runs, count, 2 * output, output, 0, rows - zeros)
        count = _append_run(lists.runs, count, 2 * output + 1, output, rows - zeros, rows)


@inline
def add_values(scores: Array, lists: RowLists, values: Array) -> None:
    """Add the value of each row's node to its score."""
    for position in range(count_runs(lists.runs)):
        run = lists.runs[position]
        own, rows, value = scores[run.output], lists.order[run.output, run.start :], values[run.node_id >> 1]
        size = run.stop - run.start
        # A load waits for every earlier store whose address is not known yet, so four are loaded first.
        for quad in range(size // 4):
            for i in range(4):
                prefetch(own, rows[4 * quad + i + LOOKAHEAD])
            for row in rows[4 * quad], rows[4 * quad + 1], rows[4 * quad + 2], rows[4 * quad + 3]:
                own[row] += value
        for i in range(size // 4 * 4, size):
            own[rows[i]] += value


@kernel
def write_node_ids(lists: RowLists, node_ids: Array) -> None:
    """Write each row's node id into an array of shape (trees, rows)."""
    lists, node_ids = borrowed((lists, node_ids))
    for position in range(count_runs(lists.runs)):
        run = lists.runs[position]
        own, rows, node_id = node_ids[run.output], lists.order[run.output, run.start :], run.node_id
        for i in range(run.stop - run.start):
            own[rows[i]] = node_id
