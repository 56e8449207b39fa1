"""Integer gradient histograms. `routing` describes `bins` and `places`.

Rows are added to the *packed* cells that `strips` describes, which are flushed into *wide* ones before they
can overflow. A wide cell is three int64: gradient, hessian and count.
"""

from typing import NamedTuple

import numpy as np

from dboost.kernels.jit import Array, inline, kernel
from dboost.kernels.strips import (
    COARSE_COUNT_SHIFT,
    COARSE_GRADIENT_SHIFT,
    COUNT_SHIFT,
    FEATURE_STRIDE,
    STRIP,
    add_strip,
)

GRADIENT, HESSIAN, COUNT = range(3)
MOST_PAGE_ROWS = 2**16
HESSIAN_BITS = 30
_PACKED_ROWS, _COARSE_ROWS = 2**17 - 1, 2**14 - 1
COARSE_SCALE = 2.0**11
"""For gradients of at most 1 and hessians of at most 1/2."""
_BLOCK_ROWS = 4096  # Whose bins stay in the second-level cache from one strip to the next.


class Cells(NamedTuple):
    """One thread's histograms, each in a *slot*."""

    packed: Array
    """Shape (slots, tiles * width, FEATURE_STRIDE), with one more axis for pairs."""
    rows: Array
    """How many rows each slot's packed cells hold."""
    flushed: Array
    """Whether each slot's wide cells are in use. Until then they may hold anything."""
    wide: Array
    """Shape (slots, all bins, 3)."""
    offsets: Array
    """Feature f has the bins from ``offsets[f]`` to ``offsets[f + 1]``."""


@kernel
def store_gradients(
    gradients: Array, hessians: Array, weights: Array, gradient_unit: float, pairs: Array
) -> tuple[int, int]:
    """Write weighted derivatives into float32 `pairs` of shape (outputs, rows, 2).

    Returns the bits of the largest magnitude of each. As integers they compare fast, and NaN is largest.
    """
    bits = pairs.view(np.int32)
    largest_gradient = largest_hessian = np.int32(0)
    for output in range(len(pairs)):
        flat, flat_bits = pairs[output].reshape(-1), bits[output].reshape(-1)
        for row in range(len(weights)):
            weight = weights[row]
            gradient, hessian = (
                gradients[output, row] * (weight / gradient_unit),
                hessians[output, row] * weight,
            )
            flat[2 * row] = gradient if weight != 0.0 else 0.0
            flat[2 * row + 1] = 0.0 if weight == 0.0 or hessian < 0.0 else hessian
        for row in range(len(weights)):
            largest_gradient = max(largest_gradient, np.int32(flat_bits[2 * row] & 0x7FFFFFFF))
            largest_hessian = max(largest_hessian, np.int32(flat_bits[2 * row + 1] & 0x7FFFFFFF))
    return int(largest_gradient), int(largest_hessian)


@kernel
def coarsen(pairs: Array, first_row: int, seed: int) -> None:
    """Round to multiples of 1 / `COARSE_SCALE`, up or down at random so that sums stay unbiased."""
    for output in range(len(pairs)):
        flat, salt = pairs[output].reshape(-1), np.uint32(seed + output * 0x632BE5AB)
        for i in range(len(flat)):
            # A 32-bit hash of the global position, which vectorises.
            bits = np.uint32(np.uint32(np.uint32(2 * first_row + i) * np.uint32(0x9E3779B1)) + salt)
            bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(15))) * np.uint32(0x85EBCA6B))
            draw = np.float32(np.int32(bits >> np.uint32(20))) * np.float32(2.0**-12)
            flat[i] = np.floor(flat[i] * np.float32(COARSE_SCALE) + draw) * np.float32(1 / COARSE_SCALE)


@inline
def _group_rows(places: Array, slot_of_place: Array, starts: Array, lists: Array) -> None:
    """List the rows of slot s in ``lists[0, starts[s]:starts[s + 1]]``, each in the low half of an entry.

    A load waits for every earlier store whose address is not known yet, so each loop loads four entries first.
    """
    chosen, ranks = lists[int(len(starts) > 3)], lists[2]
    count, whole = 0, len(places) // 4 * 4
    for quad in range(whole // 4):
        row = 4 * quad
        slots = (
            slot_of_place[places[row]],
            slot_of_place[places[row + 1]],
            slot_of_place[places[row + 2]],
            slot_of_place[places[row + 3]],
        )
        for i in range(4):
            chosen[np.uint64(count)] = slots[i] << 16 | (row + i)
            count += slots[i] != 0
    for row in range(whole, len(places)):
        chosen[count] = slot_of_place[places[row]] << 16 | row
        count += slot_of_place[places[row]] != 0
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
def _unpack(flat: Array, in_pairs: bool, cell: int) -> tuple[int, int, int]:
    if not in_pairs:
        word = flat[cell]
        hessian, count = word & ((1 << COARSE_COUNT_SHIFT) - 1), (word >> COARSE_COUNT_SHIFT) & _COARSE_ROWS
        return word >> COARSE_GRADIENT_SHIFT, hessian, count
    word = flat[2 * cell + 1]
    return flat[2 * cell], word & ((1 << COUNT_SHIFT) - 1), (word >> COUNT_SHIFT) & _PACKED_ROWS


@inline
def _pack(flat: Array, in_pairs: bool, cell: int, sums: tuple[int, int, int]) -> None:
    gradient, hessian, count = sums
    if not in_pairs:
        flat[cell] = (gradient << COARSE_GRADIENT_SHIFT) + (count << COARSE_COUNT_SHIFT) + hessian
    else:
        flat[2 * cell], flat[2 * cell + 1] = gradient, (count << COUNT_SHIFT) + hessian


@inline
def _add_packed(flat: Array, in_pairs: bool, cells: Array, first: bool) -> None:
    for i in range(len(cells) // 3 if first else 0):
        cells[3 * i + GRADIENT], cells[3 * i + HESSIAN], cells[3 * i + COUNT] = _unpack(flat, in_pairs, i)
    for i in range(0 if first else len(cells) // 3):
        gradient, hessian, count = _unpack(flat, in_pairs, i)
        cells[3 * i + GRADIENT] += gradient
        cells[3 * i + HESSIAN] += hessian
        cells[3 * i + COUNT] += count


@inline
def _add_rows(
    packed: Array,
    slot: int,
    bins: Array,
    pairs: Array,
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
            add_strip(packed, cell, bins[tile], (start, stop), rows, count, pairs, scales)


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
        _add_packed(flat, cells.packed.ndim == 4, wide.reshape(-1), not cells.flushed[slot])
    _clear(cells.packed[slot])
    cells.rows[slot], cells.flushed[slot] = 0, True


@kernel
def fill(
    bins: Array,
    pairs: Array,
    places: Array,
    slot_of_place: Array,
    first_slots: Array,
    scales: tuple[float, float],
    lists: Array,
    cells: Cells,
) -> None:
    """Add a page's rows to histograms.

    Output k owns the slots from ``first_slots[k]`` to ``first_slots[k + 1]``; `slot_of_place` counts them
    from 1, with 0 for none. `lists` is uint32 scratch of shape (3, rows + 96).
    """
    packed, packed_rows = cells.packed, cells.rows
    limit = _COARSE_ROWS if packed.ndim == 3 else _PACKED_ROWS
    for output in range(len(places)):
        slots = first_slots[output + 1] - first_slots[output]
        if slots == 0:
            continue
        starts = np.empty(slots + 2, np.int64)
        _group_rows(places[output], slot_of_place, starts, lists)
        lists[0, starts[-1]] = 0  # `add_strip` loads one row too many.
        for index in range(slots):
            slot, done = first_slots[output] + index, starts[index + 1]
            while done < starts[index + 2]:
                if packed_rows[slot] == limit:
                    _flush(cells, slot)
                count = min(starts[index + 2] - done, limit - packed_rows[slot], _BLOCK_ROWS)
                _add_rows(packed, slot, bins, pairs[output], lists[0, done:], count, scales)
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


@kernel
def to_words(wide: Array, slots: Array, words: Array, exceptions: Array) -> int:
    """Pack ``wide[slots]``. A cell that does not fit stays 0, and its position and sums go to `exceptions`.

    Returns how many those are, or -1 if there is no room for them.
    """
    count, size, in_pairs = 0, wide.shape[1], words.shape[2] == 2
    for index in range(len(slots)):
        cells, own = wide[slots[index]].reshape(-1), words[index].reshape(-1)
        for i in range(size):
            cell = cells[3 * i + GRADIENT], cells[3 * i + HESSIAN], cells[3 * i + COUNT]
            _pack(own, in_pairs, i, cell)
            if _unpack(own, in_pairs, i) != cell:
                if count == len(exceptions):
                    return -1
                _pack(own, in_pairs, i, (0, 0, 0))
                for column, value in enumerate((index * size + i, *cell)):
                    exceptions[count, column] = value
                count += 1
    return count


@kernel
def add_histograms(
    words: Array, exceptions: Array, places: Array, wide: Array, slots: Array, written: Array
) -> None:
    """Add ``words[places]`` to ``wide[slots]``, or put them there if not `written` yet. Place -1 is skipped."""
    size, lanes, exception = words.shape[1], words.shape[2], 0
    for index in range(len(places)):
        if places[index] < 0:
            continue
        flat, cells, first = (
            words[places[index]].reshape(-1),
            wide[slots[index]].reshape(-1),
            not written[index],
        )
        written[index] = True
        if lanes == 1:
            _add_packed(flat, False, cells, first)
        elif lanes == 2:
            _add_packed(flat, True, cells, first)
        else:
            for i in range(len(cells)):
                cells[i] = flat[i] if first else cells[i] + flat[i]
        while exception < len(exceptions) and exceptions[exception, 0] < (places[index] + 1) * size:
            cell = exceptions[exception, 0] - places[index] * size
            for lane in range(3 if cell >= 0 else 0):
                cells[3 * cell + lane] += exceptions[exception, 1 + lane]
            exception += 1
