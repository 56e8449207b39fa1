"""Adding finished trees to the scores of a dense page, one block of rows at a time.

Each row of a block has a byte that names its leaf so far. A *step* applies one split to the whole block: the rows
of one leaf that go right get a new name. That visits every row for every split, but a CPU compares 32 or 64 bytes
at once, so up to a few hundred leaves it is several times faster than following each row down.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from dboost.kernels.bundles import Bundles
from dboost.kernels.intrinsics import permute_bytes
from dboost.kernels.jit import Array, inline, kernel
from dboost.kernels.pages import PageQueue, PageRecord, scores_of, take_page
from dboost.kernels.routing import Routing, is_right
from dboost.kernels.transposition import transpose_at
from dboost.kernels.views import array_at, borrowed

MOST_LEAVES = 256
BLOCK_ROWS = 1024
LINE = BLOCK_ROWS + 64
"""The bytes of one line of the working buffer. At a power of two, all lines would share a few cache sets."""
SPARE_LINES = 6
"""The working buffer has this many lines, and then one for each bundle."""

WALK_STEP = np.dtype(
    [
        ("goes_right", "u8", 4),
        ("bundle", "i8"),
        ("leaf", "u1"),
        ("new_leaf", "u1"),
        # In a range, the codes that go right are `lowest` and the next `span`, which may wrap to 0.
        ("is_range", "?"),
        ("lowest", "u1"),
        ("span", "u1"),
    ],
    align=True,
)

_POWERS = np.resize(1 << np.arange(8), 16).astype(np.uint8)


class Walk(NamedTuple):
    """Some rounds' trees as steps. Tree t is of output ``t % outputs``."""

    steps: Array
    sizes: Array
    """How many of the steps belong to each tree."""
    values: Array
    """Shape (trees, `MOST_LEAVES`)."""


@inline
def _find_range(step: Any, codes: int) -> None:
    """Note whether the codes that go right form one range, which may wrap from the bundle's last code to 0."""
    starts, before, highest = 0, is_right(step.goes_right, np.uint64(codes - 1)), 0
    for code in range(codes):
        own = is_right(step.goes_right, np.uint64(code))
        if own and not before:
            starts, step.lowest = starts + 1, code
        if before and not own:
            highest = code - 1 if code else codes - 1
        before = own
    step.is_range, step.span = starts == 1, (highest - np.int64(step.lowest)) & 255


@kernel
def plan_walk(routing: Routing, node_values: Array, bundles: Bundles, walk: Walk) -> int:
    """Write one round's trees, which split on bundles. Return the number of steps, or -1 if a tree is too large.

    A split whose leaves all have one value needs no step, and best-first growth leaves many of those.
    """
    lefts, values, is_flat = routing.lefts, node_values.copy(), np.ones(len(node_values), np.bool_)
    for node in range(len(lefts) - 1, -1, -1):
        left = lefts[node]
        if left != node:
            is_flat[node] = is_flat[left] and is_flat[left + 1] and values[left] == values[left + 1]
            values[node] = values[left]
    count, node_of_leaf = 0, np.empty(MOST_LEAVES, np.int64)
    for output in range(len(walk.sizes)):
        node_of_leaf[0], leaf, leaves = output, 0, 1
        while leaf < leaves:
            node = node_of_leaf[leaf]
            if is_flat[node]:
                walk.values[output, leaf], leaf = values[node], leaf + 1
                continue
            if leaves == MOST_LEAVES:
                return -1
            step, digit = walk.steps[count], bundles.digits[bundles.highest[routing.features[node]]]
            step.bundle, step.leaf, step.new_leaf = routing.features[node], leaf, leaves
            for word in range(4):
                step.goes_right[word] = routing.goes_right[node, word]
            _find_range(step, digit.step * digit.bins)
            node_of_leaf[leaf], node_of_leaf[leaves] = lefts[node], lefts[node] + 1
            count, leaves = count + 1, leaves + 1
        walk.sizes[output] = leaves - 1
    return count


@inline
def _mark_by_set(codes: Array, goes_right: Array, lines: Array) -> Array:
    """Return 1 for each code that goes right and 0 for the others, by looking up 16 bytes at a time."""
    table, bytes_at, bits_at = array_at(goes_right.ctypes.data, (32,), np.uint8), lines[1], lines[2]
    lower, upper, marks = lines[3], lines[4], lines[5]
    for i in range(len(codes)):
        bytes_at[i], bits_at[i] = (codes[i] >> 3) & 15, codes[i] & 7
    for i in range(0, len(codes), 16):
        permute_bytes(table, 0, bytes_at, i, lower, i)
        permute_bytes(table, 16, bytes_at, i, upper, i)
        permute_bytes(_POWERS, 0, bits_at, i, marks, i)
    for i in range(len(codes)):
        low, high = lower[i], upper[i]
        marks[i] = (low if codes[i] < 128 else high) & marks[i] != 0
    marked: Array = marks[: len(codes)]
    return marked


@inline
def _split(leaves: Array, codes: Array, lowest: Any, span: Any, leaf: Any, new_leaf: Any) -> None:
    for i in range(len(codes)):
        moves = (leaves[i] == leaf) & (np.uint8(codes[i] - lowest) <= span)
        leaves[i] ^= np.uint8(leaf ^ new_leaf) * moves


@kernel
def walk_pages(tiles: int, width: int, queue: PageQueue, walk: Walk, lines: Array) -> None:
    """Add the trees to the scores of the pages that this thread takes. `lines` is the working buffer."""
    walk, lines, taken = borrowed(walk), borrowed(lines), take_page(queue)
    while taken < len(queue.pages):
        _walk_page(tiles, width, queue.pages[taken], walk, lines)
        taken = take_page(queue)


@inline
def _walk_page(tiles: int, width: int, page: PageRecord, walk: Walk, lines: Array) -> None:
    scores, leaves, transposed = scores_of(page), lines[0], types.int64(lines[SPARE_LINES].ctypes.data)
    for first in range(0, page.rows, BLOCK_ROWS):
        size, done = min(BLOCK_ROWS, page.rows - first), 0
        columns, stride = (page.columns + first, page.rows) if page.columns else (transposed, LINE)
        for tile in range(0 if page.columns else tiles):
            rows = page.bins + (tile * page.rows + first) * width
            transpose_at(rows, width, transposed + tile * width * LINE, types.int64(LINE), size, width)
        for tree in range(len(walk.sizes)):
            leaves.fill(0)
            for step in walk.steps[done : done + walk.sizes[tree]]:
                codes = array_at(columns + step.bundle * stride, (size,), np.uint8)
                lowest, span = step.lowest, step.span
                if not step.is_range:
                    codes = _mark_by_set(codes, step.goes_right, lines)
                    lowest, span = np.uint8(1), np.uint8(0)
                _split(leaves, codes, lowest, span, step.leaf, step.new_leaf)
            done += walk.sizes[tree]
            own, values = scores[tree % page.outputs, first:], walk.values[tree]
            for i in range(size):
                own[i] += values[leaves[i]]
