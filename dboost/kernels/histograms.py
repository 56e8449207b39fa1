"""Integer gradient histograms. `routing` describes `bins` and `places`.

Rows are added to *packed* cells of two int64: the gradient, and the hessian with the count in its top bits.
Before those can overflow they are flushed into *wide* cells of three: gradient, hessian and count.
"""

import numpy as np

from dboost.kernels.intrinsics import FEATURE_STRIDE, add_to_1, add_to_2, add_to_4, add_to_8, prefetch
from dboost.kernels.jit import Array, inline, kernel

GRADIENT, HESSIAN, COUNT = range(3)
MOST_PAGE_ROWS = 2**16
MOST_PACKED_ROWS = 2**17 - 1
HESSIAN_BITS = 30
_COUNT_SHIFT = 47
_LOOKAHEAD = 24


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


@inline
def _group_rows(places: Array, slot_of_place: Array, ends: Array, lists: Array) -> None:
    """List the rows of slot s - 1 in ``lists[0, ends[s - 1]:ends[s]]``.

    These are separate loops because a load waits for every earlier store whose address is not known yet.
    """
    grouped, chosen, slots = lists[0], lists[1], lists[2]
    for row in range(len(places)):
        slots[row] = slot_of_place[places[row]]
    count = 0
    for row in range(len(places)):
        (grouped if len(ends) == 2 else chosen)[np.uint64(count)] = row
        count += slots[row] != 0
    for slot in range(len(ends)):
        ends[slot] = 0
    if len(ends) == 2:
        ends[1] = count
        return
    for i in range(count):
        ends[slots[chosen[i]]] += 1
    total = 0
    for slot in range(len(ends)):
        total, ends[slot] = total + ends[slot], total
    for i in range(count):
        member = chosen[i]
        position = ends[slots[member]]
        grouped[np.uint64(position)] = member
        ends[slots[member]] = position + 1


@inline
def _add_row(
    packed: Array, cell: int, bins: Array, position: int, width: int, first: int, second: int
) -> None:
    for _ in range(width >> 3):
        add_to_8(packed, cell, bins, position, first, second)
        cell, position = cell + 8 * FEATURE_STRIDE, position + 8
    if width & 4:
        add_to_4(packed, cell, bins, position, first, second)
        cell, position = cell + 4 * FEATURE_STRIDE, position + 4
    if width & 2:
        add_to_2(packed, cell, bins, position, first, second)
        cell, position = cell + 2 * FEATURE_STRIDE, position + 2
    if width & 1:
        add_to_1(packed, cell, bins, position, first, second)


@kernel
def fill(
    bins: Array,
    pairs: Array,
    places: Array,
    slot_of_place: Array,
    first_slots: Array,
    scales: tuple[float, float],
    packed: Array,
    packed_rows: Array,
    lists: Array,
) -> None:
    """Add a page's rows to `packed`, of shape (slots, tiles * width, FEATURE_STRIDE, 2).

    Output k owns the slots from ``first_slots[k]`` to ``first_slots[k + 1]``; `slot_of_place` counts them
    from 1, with 0 for none. `packed_rows` counts each slot's rows. `lists` is uint16 scratch of shape
    (3, rows + 32).
    """
    tiles, rows, width = bins.shape
    grouped = lists[0]
    for output in range(len(places)):
        slots = first_slots[output + 1] - first_slots[output]
        if slots == 0:
            continue
        ends = np.empty(slots + 1, np.int64)
        _group_rows(places[output], slot_of_place, ends, lists)
        derivatives = pairs[output].reshape(-1)
        for index in range(slots):
            slot = first_slots[output] + index
            packed_rows[slot] += ends[index + 1] - ends[index]
            for tile in range(tiles):
                cell, start = (slot * tiles + tile) * width * FEATURE_STRIDE, tile * rows * width
                for i in range(ends[index], ends[index + 1]):
                    ahead = np.int64(grouped[np.uint64(i + _LOOKAHEAD)])
                    prefetch(bins, start + ahead * width)
                    prefetch(bins, start + ahead * width + width - 1)
                    prefetch(derivatives, 2 * ahead)
                    row = np.int64(grouped[np.uint64(i)])
                    gradient = np.int64(derivatives[np.uint64(2 * row)] * scales[0])
                    hessian = np.int64(derivatives[np.uint64(2 * row + 1)] * scales[1]) + (1 << _COUNT_SHIFT)
                    _add_row(packed, cell, bins, start + row * width, width, gradient, hessian)  # type: ignore[arg-type]


@kernel
def flush(packed: Array, packed_rows: Array, above: int, offsets: Array, wide: Array) -> None:
    """Move the slots that hold more than `above` rows into `wide`, of shape (slots, all bins, 3).

    Feature f has the bins from ``offsets[f]`` to ``offsets[f + 1]``.
    """
    for slot in range(len(wide)):
        if packed_rows[slot] <= above:
            continue
        packed_rows[slot] = 0
        for feature in range(len(offsets) - 1):
            source, target = packed[slot, feature], wide[slot, offsets[feature] : offsets[feature + 1]]
            for i in range(len(target)):
                target[i, GRADIENT] += source[i, 0]
                target[i, HESSIAN] += source[i, 1] & ((1 << _COUNT_SHIFT) - 1)
                target[i, COUNT] += np.int64(np.uint64(source[i, 1]) >> np.uint64(_COUNT_SHIFT))
                source[i, 0] = source[i, 1] = 0
        for padding in range(len(offsets) - 1, packed.shape[1]):
            packed[slot, padding, 0, 0] = packed[slot, padding, 0, 1] = 0


@kernel
def keep_histograms(filled: Array, slots: Array, parent_slots: Array, kept: Array) -> None:
    """Copy each filled histogram to its slot, and subtract it from its parent's to leave its sibling's.

    A parent slot of -1 means that there is none.
    """
    for index in range(len(filled)):
        source, target = filled[index].reshape(-1), kept[slots[index]].reshape(-1)
        for i in range(len(source)):
            target[i] = source[i]
        if parent_slots[index] >= 0:
            parent = kept[parent_slots[index]].reshape(-1)
            for i in range(len(source)):
                parent[i] -= source[i]
