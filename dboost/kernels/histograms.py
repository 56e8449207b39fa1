"""Filling integer gradient histograms. `routing` describes `bins` and `node_ids`, and `cells` the cells.

Rows are added to packed cells, which are flushed into wide ones before they can overflow.
"""

from typing import NamedTuple

import numpy as np

from dboost.kernels.cells import COARSE_ROWS, PACKED_ROWS, add_packed
from dboost.kernels.jit import Array, inline, kernel
from dboost.kernels.strips import FEATURE_STRIDE, STRIP, add_strip

MOST_PAGE_ROWS = 2**16
_BLOCK_ROWS = 4096  # The bins of this many rows stay in the second-level cache from one strip to the next.


class Cells(NamedTuple):
    """One thread's histograms, each in a *slot*."""

    packed: Array
    """Shape (slots, tiles * width, FEATURE_STRIDE), with one more axis if a cell has two words."""
    rows: Array
    """How many rows each slot's packed cells hold."""
    flushed: Array
    """Whether each slot's wide cells are in use. Until then they may hold anything."""
    wide: Array
    """Shape (slots, all bins, 3)."""
    offsets: Array
    """Feature f has the bins from ``offsets[f]`` to ``offsets[f + 1]``."""


@inline
def _group_rows(node_ids: Array, slot_of_node: Array, starts: Array, lists: Array) -> None:
    """List the rows of slot s in ``lists[0, starts[s]:starts[s + 1]]``, each in the low half of an entry.

    A load waits for every earlier store whose address is not known yet, so each loop loads four entries first.
    """
    chosen, ranks = lists[int(len(starts) > 3)], lists[2]
    count, whole = 0, len(node_ids) // 4 * 4
    for quad in range(whole // 4):
        row = 4 * quad
        slots = (
            slot_of_node[node_ids[row]],
            slot_of_node[node_ids[row + 1]],
            slot_of_node[node_ids[row + 2]],
            slot_of_node[node_ids[row + 3]],
        )
        for i in range(4):
            chosen[np.uint64(count)] = slots[i] << 16 | (row + i)
            count += slots[i] != 0
    for row in range(whole, len(node_ids)):
        chosen[count] = slot_of_node[node_ids[row]] << 16 | row
        count += slot_of_node[node_ids[row]] != 0
    for slot in range(len(starts)):
        starts[slot] = 0
    if len(starts) == 3:
        starts[2] = count
        return
    for i in range(count, count + 3):
        chosen[i] = 0  # Slot 0 pads the last four.
    for quad in range((count + 3) // 4):
        at = 4 * quad
        owners = chosen[at] >> 16, chosen[at + 1] >> 16, chosen[at + 2] >> 16, chosen[at + 3] >> 16
        for i in range(4):
            rank = starts[np.uint64(owners[i])]
            starts[np.uint64(owners[i])], ranks[at + i] = rank + 1, rank
    total = 0
    for slot in range(len(starts)):
        total, starts[slot] = total + starts[slot], total
    for quad in range((count + 3) // 4):
        at = 4 * quad
        a, b, c, d = chosen[at], chosen[at + 1], chosen[at + 2], chosen[at + 3]
        targets = (
            starts[np.uint64(a >> 16)] + ranks[at],
            starts[np.uint64(b >> 16)] + ranks[at + 1],
            starts[np.uint64(c >> 16)] + ranks[at + 2],
            starts[np.uint64(d >> 16)] + ranks[at + 3],
        )
        for i in range(4):
            lists[0, np.uint64(targets[i])] = (a, b, c, d)[i]


@inline
def _add_rows(
    packed: Array,
    slot: int,
    bins: Array,
    grad_hess: Array,
    rows: Array,
    count: int,
    scales: tuple[float, float],
) -> None:
    tiles, _, width = bins.shape
    strips = (width + STRIP - 1) // STRIP
    for tile in range(tiles):
        for strip in range(strips):
            start, stop = width * strip // strips, width * (strip + 1) // strips
            cell = ((slot * tiles + tile) * width + start) * FEATURE_STRIDE
            add_strip(packed, cell, bins[tile], (start, stop), rows, count, grad_hess, scales)


@inline
def _clear(packed: Array) -> None:
    flat = packed.reshape(-1)
    for i in range(len(flat)):
        flat[i] = 0


@inline
def _flush(cells: Cells, slot: int) -> None:
    offsets = cells.offsets
    for feature in range(len(offsets) - 1):
        wide = cells.wide[slot, offsets[feature] : offsets[feature + 1]]
        flat = cells.packed[slot, feature].reshape(-1)
        add_packed(flat, cells.packed.ndim == 4, wide.reshape(-1), not cells.flushed[slot])
    _clear(cells.packed[slot])
    cells.rows[slot], cells.flushed[slot] = 0, True


@kernel
def fill(
    bins: Array,
    grad_hess: Array,
    node_ids: Array,
    slot_of_node: Array,
    first_slots: Array,
    scales: tuple[float, float],
    lists: Array,
    cells: Cells,
) -> None:
    """Add a page's rows to histograms.

    Output k owns the slots from ``first_slots[k]`` to ``first_slots[k + 1]``; `slot_of_node` counts them
    from 1, with 0 for none. `lists` is uint32 scratch of shape (3, rows + 96).
    """
    packed, packed_rows = cells.packed, cells.rows
    limit = COARSE_ROWS if packed.ndim == 3 else PACKED_ROWS
    for output in range(len(node_ids)):
        slots = first_slots[output + 1] - first_slots[output]
        if slots == 0:
            continue
        starts = np.empty(slots + 2, np.int64)
        _group_rows(node_ids[output], slot_of_node, starts, lists)
        lists[0, starts[-1]] = 0  # `add_strip` loads one row too many.
        for index in range(slots):
            slot, done = first_slots[output] + index, starts[index + 1]
            while done < starts[index + 2]:
                if packed_rows[slot] == limit:
                    _flush(cells, slot)
                count = min(starts[index + 2] - done, limit - packed_rows[slot], _BLOCK_ROWS)
                _add_rows(packed, slot, bins, grad_hess[output], lists[0, done:], count, scales)
                packed_rows[slot] += count
                done += count


@kernel
def drain(cells: Cells, words: Array) -> None:
    """Leave the packed cells zero. Slots that were flushed end in the wide cells, and the others in `words`.

    That has shape (other slots, all bins, words a cell).
    """
    offsets, kept = cells.offsets, 0
    for slot in range(len(cells.packed)):
        if cells.flushed[slot]:
            _flush(cells, slot)
            continue
        for feature in range(len(offsets) - 1):
            source = cells.packed[slot, feature].reshape(-1)
            target = words[kept, offsets[feature] : offsets[feature + 1]].reshape(-1)
            for i in range(len(target)):
                target[i] = source[i]
        _clear(cells.packed[slot])
        kept += 1
