"""Searching histograms for splits on a card, with the functions of `dboost.kernels.splitting`.

`search_features` finds a *candidate* for each node, feature and side of the missing values. Its threads score one
threshold each. `choose_splits` then goes through a node's candidates in the order in which the CPU tries them.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from dboost.cuda.compiler import cuda
from dboost.cuda.histograms import sum_at
from dboost.cuda.kernel import Thread, card_kernel, int64, step
from dboost.cuda.pages import vector_at
from dboost.kernels import splitting
from dboost.kernels.cells import COUNT
from dboost.kernels.jit import Array
from dboost.kernels.levels import PARENT_SLOT, SIBLING
from dboost.kernels.splitting import NODE, SPLIT_FEATURE, SplitParams
from dboost.kernels.views import array_at

SCORE_FIELDS = 3
"""A node and feature have a score for each side of the missing values, and then the cost of their categories."""


class Searching(NamedTuple):
    """Arrays are addresses. A fill has two nodes: the one that was filled, and its sibling."""

    histograms: int
    fills: int
    nodes: int
    """A `NODE` for each fill and side. They get their best splits."""
    allowed: int
    """Bool of shape (fills, 2, features)."""
    features: int
    feature_count: int
    kept: int
    """The running sums of each slot, as on the host."""
    candidates: int
    """`NODE`s of shape (fills, 2, features, 2)."""
    scores: int
    rules: SplitParams


@step
def _sides_of(job: Searching, fill: int) -> int:
    return 1 + int64(vector_at(job.fills, np.int64)[3 * fill + SIBLING] >= 0)


@step
def _feature_of(job: Searching, thread: Thread) -> Any:
    return vector_at(job.features, SPLIT_FEATURE)[thread.block]


@step
def _bins_of(job: Searching, thread: Thread) -> int:
    feature = _feature_of(job, thread)
    bins: int = feature["stop"] - feature["start"]
    return bins


@step
def _position(job: Searching, side: int, thread: Thread) -> int:
    return (2 * thread.line + side) * job.feature_count + thread.block


@step
def _candidate(job: Searching, side: int, missing_side: int, thread: Thread) -> Any:
    return vector_at(job.candidates, NODE)[2 * _position(job, side, thread) + missing_side]


@step
def _scores_of(job: Searching, position: int) -> Array:
    return array_at(job.scores + 8 * SCORE_FIELDS * position, (SCORE_FIELDS,), np.float64)


@step
def _kept_in(job: Searching, slot: int, thread: Thread) -> Array:
    cells = vector_at(job.features, SPLIT_FEATURE)[job.feature_count - 1]["stop"]
    return vector_at(job.kept + 24 * (slot * cells + _feature_of(job, thread)["start"]), np.int64)


@step
def _load_cells(job: Searching, sums: Array, thread: Thread) -> None:
    bins = _bins_of(job, thread)
    for i in range(thread.number, 3 * bins, thread.block_size):
        sums[i] = sum_at(job.histograms, job.feature_count, thread.line, thread.block, i // bins, i % bins)


@step
def _add_up(job: Searching, sums: Array, thread: Thread) -> None:
    bins = _bins_of(job, thread)
    for lane in range(thread.number, 3, thread.block_size):
        total = 0
        for i in range(lane * bins, (lane + 1) * bins):
            total += sums[i]
            sums[i] = total


@step
def _begin_node(job: Searching, side: int, sums: Array, thread: Thread) -> None:
    """Turn the filled node's running sums into its sibling's, keep them, and start the node's candidates."""
    node, bins = vector_at(job.nodes, NODE)[2 * thread.line + side], _bins_of(job, thread)
    parent = _kept_in(job, vector_at(job.fills, np.int64)[3 * thread.line + PARENT_SLOT], thread)
    for i in range(thread.number, 3 * bins, thread.block_size):
        if side:
            sums[i] = parent[i] - sums[i]
        if node["slot"] >= 0:
            _kept_in(job, node["slot"], thread)[i] = sums[i]
    for missing_side in range(thread.number, 2, thread.block_size):
        position = _position(job, side, thread)
        vector_at(job.candidates, NODE)[2 * position + missing_side] = node
        # A root has no sibling, so `sums` stay as they are.
        for lane in range(3 if node["depth"] == 0 else 0):
            _candidate(job, side, missing_side, thread)["sums"][lane] = sums[(lane + 1) * bins - 1]
        _scores_of(job, position)[missing_side] = -np.inf


@step
def _is_allowed(job: Searching, side: int, thread: Thread) -> bool:
    return bool(vector_at(job.allowed, np.uint8)[_position(job, side, thread)])


@step
def _is_categorical(job: Searching, thread: Thread) -> bool:
    return bool(_feature_of(job, thread)["categorical"])


@step
def _list_categories(job: Searching, sums: Array, integers: Array, floats: Array, thread: Thread) -> None:
    """The last of the `integers` tells the other threads how many categories hold rows."""
    if thread.number == 0:
        own = sums[: 3 * _bins_of(job, thread)]
        integers[len(integers) - 1] = splitting.list_categories(own, job.rules, integers, floats)


@step
def _rank_categories(integers: Array, floats: Array, thread: Thread) -> None:
    size = integers[len(integers) - 1]
    for i in range(thread.number, size, thread.block_size):
        splitting.rank_category(i, size, integers, floats)


@step
def _order_sums(job: Searching, sums: Array, integers: Array, thread: Thread) -> None:
    for lane in range(thread.number, 3, thread.block_size):
        splitting.order_sums(lane, integers[len(integers) - 1], sums[: 3 * _bins_of(job, thread)], integers)


@step
def _searched(job: Searching, sums: Array, integers: Array, thread: Thread) -> tuple[Array, Array]:
    """Return the running sums whose thresholds are tried, and the order of their categories."""
    if _is_categorical(job, thread):
        return splitting.sorted_categories(integers[len(integers) - 1], integers)
    return sums[: 3 * _bins_of(job, thread)], integers[:0]


@step
def _missing_sides(job: Searching, sums: Array, thread: Thread) -> int:
    return 2 if sums[COUNT * _bins_of(job, thread)] else 1


@step
def _score_thresholds(
    job: Searching, side: int, missing_side: int, sums: Array, integers: Array, floats: Array, thread: Thread
) -> None:
    node = _candidate(job, side, missing_side, thread)
    searched, _ = _searched(job, sums, integers, thread)
    children = splitting.children_of(searched, missing_side == 0, node, job.rules)
    direction = np.float64(_feature_of(job, thread)["direction"])
    first = children.first + thread.number
    splitting.score_thresholds(
        searched, children, direction, node, job.rules, floats, first, thread.block_size
    )


@step
def _record_best(
    job: Searching, side: int, missing_side: int, sums: Array, integers: Array, floats: Array, thread: Thread
) -> None:
    if thread.number != 0:
        return
    node = _candidate(job, side, missing_side, thread)
    searched, order = _searched(job, sums, integers, thread)
    children = splitting.children_of(searched, missing_side == 0, node, job.rules)
    score, last = splitting.best_threshold(floats, children, -np.inf)
    if last:
        feature = _feature_of(job, thread)
        last = splitting.draw_threshold(node, searched, feature, floats, children, last, job.rules)
        splitting.record_split(node, searched, order, _bins_of(job, thread), last, missing_side == 0)
        scores = _scores_of(job, _position(job, side, thread))
        scores[missing_side], scores[2] = score, splitting.cost_of(feature, order, job.rules)


@card_kernel()
def search_features(job: Searching) -> None:
    """There is a block for each feature and fill."""
    thread = Thread(cuda.threadIdx.x, cuda.blockDim.x, cuda.blockIdx.x, cuda.gridDim.x, cuda.blockIdx.y)
    sums = cuda.shared.array(768, types.int64)
    integers = cuda.shared.array(1281, types.int64)
    floats = cuda.shared.array(256, types.float64)
    _load_cells(job, sums, thread)
    cuda.syncthreads()
    _add_up(job, sums, thread)
    for side in range(_sides_of(job, thread.line)):
        cuda.syncthreads()
        _begin_node(job, side, sums, thread)
        cuda.syncthreads()
        if not _is_allowed(job, side, thread):
            continue
        if _is_categorical(job, thread):
            _list_categories(job, sums, integers, floats, thread)
            cuda.syncthreads()
            _rank_categories(integers, floats, thread)
            cuda.syncthreads()
            _order_sums(job, sums, integers, thread)
        for missing_side in range(_missing_sides(job, sums, thread)):
            cuda.syncthreads()
            _score_thresholds(job, side, missing_side, sums, integers, floats, thread)
            cuda.syncthreads()
            _record_best(job, side, missing_side, sums, integers, floats, thread)


@step
def _choose(job: Searching, fill: int, side: int) -> None:
    if side >= _sides_of(job, fill):
        return
    candidates, first = vector_at(job.candidates, NODE), (2 * fill + side) * job.feature_count
    chosen, feature = 2 * first, -1
    best = splitting.score_to_beat(
        splitting.step_of(candidates[chosen]["sums"], candidates[chosen], job.rules)[1], job.rules
    )
    for number in range(job.feature_count):
        scores = _scores_of(job, first + number)
        for missing_side in range(2):
            if scores[missing_side] > -np.inf and scores[missing_side] > best + scores[2]:
                best = scores[missing_side] - scores[2]
                chosen, feature = 2 * (first + number) + missing_side, number
    nodes = vector_at(job.nodes, NODE)
    node = nodes[2 * fill + side]
    if feature >= 0:
        nodes[2 * fill + side] = candidates[chosen]
    for lane in range(3):
        node["sums"][lane] = candidates[chosen]["sums"][lane]
    node["gain"], node["feature"] = best, feature


@card_kernel(threads=1)
def choose_splits(job: Searching) -> None:
    """There is a block for each fill and side."""
    _choose(job, cuda.blockIdx.x, cuda.blockIdx.y)
