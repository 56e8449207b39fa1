"""Integer gradient histograms. `routing` describes `bins` and `places`.

Rows are added to *packed* cells, which are flushed into *wide* ones before they can overflow. A wide cell is
three int64: gradient, hessian and count. A packed cell is two: the gradient, and the hessian with the count in
its top bits. For coarse gradients it is one, with the gradient above the count and the hessian below.
"""

import numpy as np

from dboost.kernels.intrinsics import FEATURE_STRIDE, LOOKAHEAD, STRIP, add_strip, prefetch
from dboost.kernels.jit import Array, inline, kernel

GRADIENT, HESSIAN, COUNT = range(3)
MOST_PAGE_ROWS = 2**16
HESSIAN_BITS = 30
_COUNT_SHIFT, _PACKED_ROWS = 47, 2**17 - 1
COARSE_SCALE = 2.0**11
"""For gradients of at most 1 and hessians of at most 1/2."""
_COARSE_COUNT_SHIFT, _COARSE_GRADIENT_SHIFT, _COARSE_ROWS = 24, 38, 2**14 - 1
_BLOCK_ROWS = 4096  # Whose bins stay in the second-level cache from one strip to the next.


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
def _coarse_word(gradient: int, hessian: int, count: int) -> int:
    return (gradient << _COARSE_GRADIENT_SHIFT) + (count << _COARSE_COUNT_SHIFT) + hessian


@inline
def _add_coarse(wide: Array, cell: int, word: int) -> None:
    wide[3 * cell + GRADIENT] += word >> _COARSE_GRADIENT_SHIFT
    wide[3 * cell + HESSIAN] += word & ((1 << _COARSE_COUNT_SHIFT) - 1)
    wide[3 * cell + COUNT] += (word >> _COARSE_COUNT_SHIFT) & _COARSE_ROWS


@inline
def _add_rows(
    packed: Array,
    slot: int,
    bins: Array,
    pairs: Array,
    rows: Array,
    count: int,
    scales: tuple[float, float],
    terms: Array,
) -> None:
    """Add the first `count` of `rows`, of which `LOOKAHEAD` more can be read."""
    for i in range(count):
        prefetch(pairs, 2 * np.int64(np.uint16(rows[i + LOOKAHEAD])))
        row = np.uint16(rows[i])
        gradient, hessian = int(pairs[row, 0] * scales[0]), int(pairs[row, 1] * scales[1])
        if packed.ndim == 3:
            terms[i] = _coarse_word(gradient, hessian, 1)
        else:
            terms[2 * i], terms[2 * i + 1] = gradient, hessian + (1 << _COUNT_SHIFT)
    tiles, _, width = bins.shape
    strips = (width + STRIP - 1) // STRIP
    for tile in range(tiles):
        for strip in range(strips):
            start, stop = width * strip // strips, width * (strip + 1) // strips
            cell = ((slot * tiles + tile) * width + start) * FEATURE_STRIDE
            add_strip(packed, cell, bins[tile], start, stop - start, rows, terms, count)


@inline
def _flush_slot(packed: Array, offsets: Array, wide: Array) -> None:
    for feature in range(len(offsets) - 1):
        source, target = (
            packed[feature].reshape(-1),
            wide[offsets[feature] : offsets[feature + 1]].reshape(-1),
        )
        for i in range(len(target) // 3):
            if packed.ndim == 2:
                _add_coarse(target, i, source[i])
                source[i] = 0
            else:
                target[3 * i + GRADIENT] += source[2 * i]
                target[3 * i + HESSIAN] += source[2 * i + 1] & ((1 << _COUNT_SHIFT) - 1)
                target[3 * i + COUNT] += (source[2 * i + 1] >> _COUNT_SHIFT) & _PACKED_ROWS
                source[2 * i] = source[2 * i + 1] = 0
    for padding in range(len(offsets) - 1, len(packed)):
        first_cell = packed[padding].reshape(-1)
        first_cell[0] = first_cell[1] = 0


@kernel
def fill(
    bins: Array,
    pairs: Array,
    places: Array,
    slot_of_place: Array,
    first_slots: Array,
    scales: tuple[float, float],
    lists: Array,
    packed: Array,
    packed_rows: Array,
    offsets: Array,
    wide: Array,
) -> None:
    """Add a page's rows to histograms. The last four arguments are those of `flush`.

    Output k owns the slots from ``first_slots[k]`` to ``first_slots[k + 1]``; `slot_of_place` counts them
    from 1, with 0 for none. `lists` is uint32 scratch of shape (3, rows + 32).
    """
    terms = np.empty(2 * _BLOCK_ROWS, np.int64)
    limit = _COARSE_ROWS if packed.ndim == 3 else _PACKED_ROWS
    for output in range(len(places)):
        slots = first_slots[output + 1] - first_slots[output]
        if slots == 0:
            continue
        starts = np.empty(slots + 2, np.int64)
        _group_rows(places[output], slot_of_place, starts, lists)
        for index in range(slots):
            slot, done = first_slots[output] + index, starts[index + 1]
            while done < starts[index + 2]:
                if packed_rows[slot] == limit:
                    _flush_slot(packed[slot], offsets, wide[slot])
                    packed_rows[slot] = 0
                count = min(starts[index + 2] - done, limit - packed_rows[slot], _BLOCK_ROWS)
                _add_rows(packed, slot, bins, pairs[output], lists[0, done:], count, scales, terms)
                packed_rows[slot] += count
                done += count


@kernel
def flush(packed: Array, packed_rows: Array, offsets: Array, wide: Array) -> None:
    """Empty `packed` into `wide`. `packed_rows` counts the rows in each packed slot.

    The shapes are (slots, tiles * width, FEATURE_STRIDE), with one more axis for pairs, and (slots, all bins, 3).
    Feature f has the bins from ``offsets[f]`` to ``offsets[f + 1]``.
    """
    for slot in range(len(wide)):
        if packed_rows[slot]:
            _flush_slot(packed[slot], offsets, wide[slot])


@kernel
def to_words(wide: Array, words: Array, positions: Array) -> int:
    """Pack each wide cell as a coarse one, and list the positions of those that do not fit, whose word is 0.

    Returns how many those are, or -1 if `positions` cannot hold them.
    """
    cells, flat, count = wide.reshape(-1), words.reshape(-1), 0
    for i in range(len(flat)):
        gradient, hessian, rows = cells[3 * i + GRADIENT], cells[3 * i + HESSIAN], cells[3 * i + COUNT]
        flat[i] = _coarse_word(gradient, hessian, rows)
        if (
            abs(gradient) >> (63 - _COARSE_GRADIENT_SHIFT) | hessian >> _COARSE_COUNT_SHIFT
            or rows > _COARSE_ROWS
        ):
            if count == len(positions):
                return -1
            flat[i], positions[count], count = 0, i, count + 1
    return count


@kernel
def add_words(
    words: Array, positions: Array, exceptions: Array, index: int, target: Array, first: bool
) -> None:
    """Add histogram `index` of what `to_words` made to the wide cells of `target`, or if `first` put it there."""
    cells, size = target.reshape(-1), len(target)
    for i in range(len(cells) if first else 0):
        cells[i] = 0
    for i in range(size):
        _add_coarse(cells, i, words[index, i])
    for i in range(len(positions)):
        if index * size <= positions[i] < (index + 1) * size:
            for lane in range(3):
                target[positions[i] - index * size, lane] += exceptions[i, lane]
