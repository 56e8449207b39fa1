"""Routing and filling on dense pages.

A dense page has shape (tiles, rows, width): bundle b is column b % width of tile b // width. It may also be kept as
`columns`, of shape (bundles, rows), from which routing reads far less memory. Rows are added to the packed cells
that `dboost.kernels.cells` describes, which are flushed into wide ones before they can overflow.
"""

from typing import Any, NamedTuple

import numpy as np

from dboost.kernels.bundles import Bundles, take_highest_digit
from dboost.kernels.cells import COARSE_ROWS, PACKED_ROWS, add_packed
from dboost.kernels.filling import PACKED_CELLS, WIDE_CELLS, Fill, Room, Share, note_result
from dboost.kernels.intrinsics import prefetch
from dboost.kernels.jit import Array, helper, inline
from dboost.kernels.pages import MOST_PAGE_ROWS, PageRecord, grad_hess_of
from dboost.kernels.routing import LOOKAHEAD, is_right
from dboost.kernels.strips import BUNDLE_STRIDE, CHOSEN_STRIP, STRIP, add_chosen, add_strip
from dboost.kernels.views import array_at

_BLOCK_ROWS = 4096  # The bins of this many rows stay in the second-level cache from one strip to the next.
_MOST_CHOSEN = 0.7  # If a larger share of a tile is used, it is faster to fill all of it.


class DenseForm(NamedTuple):
    """The form of dense pages, as `dboost.kernels.passes` takes it. Its routings must be on bundles."""

    tiles: int
    width: int
    bundles: Bundles

    def mark_right(
        self, page: PageRecord, rows: Array, count: int, feature: int, goes_right: Array, marks: Array
    ) -> None:
        tile, position = divmod(feature, self.width)
        if page.columns:
            _mark(page.columns + feature * page.rows, 1, rows, count, goes_right, marks)
        else:
            first = page.bins + tile * page.rows * self.width + position
            _mark(first, self.width, rows, count, goes_right, marks)

    def add_rows(
        self,
        page: PageRecord,
        output: int,
        rows: Array,
        count: int,
        slot: int,
        fill: Fill,
        share: Share,
        room: Room,
    ) -> None:
        bins = array_at(page.bins, (self.tiles, page.rows, self.width), np.uint8)
        grad_hess = grad_hess_of(page)
        terms, scales, sides = grad_hess[output], fill.scales, 1 + fill.hessians_apart
        limit = COARSE_ROWS if fill.packed.shape[3] == 1 else PACKED_ROWS
        for side in range(sides):
            if fill.hessians_apart:
                for row in rows[: count * side]:
                    room.hessians[row, 0] = grad_hess[output, row, 1]
                terms, scales = room.hessians if side else terms, (fill.scales[side], 0.0)
            own, done = (slot - share.first_slot) * sides + side, 0
            while done < count:
                if room.rows[own] == limit:
                    _empty(self.bundles, fill, share, room, own, np.bool_(True))
                block = min(count - done, limit - room.rows[own], _BLOCK_ROWS)
                _add_block(bins, rows[done:], block, terms, scales, output, own, fill, share, room)
                room.rows[own] += block
                done += block

    def hand_over(self, fill: Fill, share: Share, room: Room) -> None:
        for own in range((share.stop_slot - share.first_slot) * (1 + fill.hessians_apart)):
            if room.rows[own]:
                _empty(self.bundles, fill, share, room, own, room.is_wide[own])
                room.is_wide[own] = False


@inline
def _mark(address: int, stride: int, rows: Array, count: int, goes_right: Array, marks: Array) -> None:
    """Do the work of `mark_right` for a bundle whose codes lie `stride` bytes apart, from `address` on."""
    column, step = array_at(address, (MOST_PAGE_ROWS * stride,), np.uint8), np.uint64(stride)
    for group in range((count + 7) // 8):
        first, mark = np.uint64(8 * group), np.uint64(0)
        for i in range(8):
            if stride > 1 or i % 4 == 0:
                prefetch(column, rows[first + np.uint64(i + LOOKAHEAD)] * step)
            mark |= is_right(goes_right, np.uint64(column[rows[first + np.uint64(i)] * step])) << np.uint64(i)
        marks[group] = mark


@inline
def _cells_of(fill: Fill, share: Share, room: Room, own: int, bundle: int) -> Array:
    """Return a thread's flat cells from those of one bundle on. `own` counts from the share's first slot."""
    before = own * (share.stop_bundle - share.first_bundle) + bundle - share.first_bundle
    return room.cells[before * BUNDLE_STRIDE * fill.packed.shape[3] :]


@inline
def _add_block(
    bins: Array,
    rows: Array,
    count: int,
    terms: Array,
    scales: tuple[float, float],
    output: int,
    own: int,
    fill: Fill,
    share: Share,
    room: Room,
) -> None:
    width, words, chosen = bins.shape[2], fill.packed.shape[3], room.integers
    for tile in range(share.first_bundle // width, (share.stop_bundle - 1) // width + 1):
        first, stop = max(share.first_bundle - tile * width, 0), min(share.stop_bundle - tile * width, width)
        cells, size, used = _cells_of(fill, share, room, own, tile * width + first), stop - first, 0
        for i in range(size if len(fill.is_used) else 0):
            chosen[used] = i
            used += fill.is_used[output, tile * width + first + i]
        if len(fill.is_used) and used <= _MOST_CHOSEN * size:
            strips = (used + CHOSEN_STRIP - 1) // CHOSEN_STRIP
            for strip in range(strips):
                start, end = used * strip // strips, used * (strip + 1) // strips
                add_chosen(
                    cells, words, bins[tile], first, end - start, rows, count, terms, scales, chosen[start:]
                )
            continue
        strips = (size + STRIP - 1) // STRIP
        for strip in range(strips):
            start, end = size * strip // strips, size * (strip + 1) // strips
            from_start = cells[start * BUNDLE_STRIDE * words :]
            add_strip(
                from_start, words, bins[tile], first + start, end - start, rows, count, terms, scales, chosen
            )


@helper
def _empty(bundles: Bundles, fill: Fill, share: Share, room: Room, own: int, to_wide: Any) -> None:
    """Move one slot's cells out of a thread's room, feature by feature, into the packed or the wide results."""
    slot, words = share.first_slot * (1 + fill.hessians_apart) + own, fill.packed.shape[3]
    result = (fill.wide if to_wide else fill.packed)[share.layer, slot].reshape(-1)
    for bundle in range(share.first_bundle, share.stop_bundle):
        feature = bundles.highest[bundle]
        codes = bundles.digits[feature].step * bundles.digits[feature].bins if feature >= 0 else 1
        joint = _cells_of(fill, share, room, own, bundle)[: codes * words]
        while feature >= 0:
            digit, cells = bundles.digits[feature], joint
            if digit.step > 1:
                cells = room.integers
                take_highest_digit(joint, digit, words, cells)
            if to_wide:
                target = result[3 * digit.start : 3 * (digit.start + digit.bins)]
                add_packed(cells, words == 2, target, not room.is_wide[own])
            else:
                target = result[words * digit.start : words * (digit.start + digit.bins)]
                for i in range(len(target)):
                    target[i] = cells[i]
            feature = digit.lower
        for i in range(len(joint)):
            joint[i] = 0
    room.rows[own], room.is_wide[own] = 0, to_wide
    note_result(fill, WIDE_CELLS if to_wide else PACKED_CELLS, share.layer, slot)
