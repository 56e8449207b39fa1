"""What a thread is told about the histograms that it fills, whatever the form of the pages."""

from typing import Any, NamedTuple

from dboost.kernels.jit import Array, inline, method
from dboost.kernels.pages import PageRecord

PACKED_CELLS, WIDE_CELLS = range(2)


class Fill(NamedTuple):
    """The histograms of one pass, each in a *slot*. Threads that fill the same cells have their own *layers*."""

    slot_of_node_id: Array
    """The slot of each node id, or -1 for none."""
    scales: tuple[float, float]
    is_used: Array
    """Bool of shape (trees, bundles): the bundles that each tree may use. It is empty if all are allowed."""
    hessians_apart: bool
    """Whether each wanted slot s stands for two: 2 s has the gradients, and 2 s + 1 the hessians in their place."""
    packed: Array
    """The results that fit packed cells, of shape (layers, slots, all bins, words a cell)."""
    wide: Array
    """The other results, of shape (layers, slots, all bins, 3)."""
    positions: Array
    """For each kind of cell, layer and slot: ``layer * slots + slot`` if it holds rows, and else -1."""


class Share(NamedTuple):
    """The part of a `Fill` that one thread works on at a time: some slots and some bundles of one layer."""

    layer: int
    first_slot: int
    stop_slot: int
    first_bundle: int
    stop_bundle: int


class Room(NamedTuple):
    """One thread's working memory for passes. `hand_over` leaves `cells`, `rows` and `is_wide` zero."""

    thread: int
    spare: Array
    """The array that a split works in."""
    cells: Array
    """Int64, which the form divides among the slots of a share."""
    rows: Array
    """How many rows the `cells` of each slot of a share hold."""
    is_wide: Array
    """Whether each slot of a share has begun its wide result, which until then may hold anything."""
    integers: Array
    """Room for two words for each bin of one feature."""
    hessians: Array
    """Float32 of shape (most rows of a page, 2), whose second column is zero."""


@method
def add_rows(
    form: Any,
    page: PageRecord,
    output: int,
    rows: Array,
    count: int,
    slot: int,
    fill: Fill,
    share: Share,
    room: Room,
) -> None:
    """Add one output's gradients of the first `count` of `rows` to the histogram in `slot`."""


@method
def hand_over(form: Any, fill: Fill, share: Share, room: Room) -> None:
    """Move all that a thread has added for a share from its room to the results of the `Fill`."""


@inline
def note_result(fill: Fill, kind: int, layer: int, slot: int) -> None:
    fill.positions[kind, layer, slot] = layer * fill.positions.shape[2] + slot
