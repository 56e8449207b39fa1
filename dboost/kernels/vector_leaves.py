"""Trees with a vector in each leaf: projecting the gradients for their splits, and summing and adding leaves."""

from typing import NamedTuple

import numpy as np

from dboost.kernels.elementary import ROUNDER, ROUNDER_BITS
from dboost.kernels.intrinsics import add_eight, float_bits
from dboost.kernels.jit import Array, helper, inline, kernel
from dboost.kernels.pages import PageQueue, PageRecord, output_gradients_of, scores_of, take_page
from dboost.kernels.routing import RowLists, lists_of, write_node_ids
from dboost.kernels.views import borrowed

OUTPUTS_AT_ONCE = 4
"""The gradients and hessians of this many outputs are added to a leaf's sums in one step."""

_TILE_ROWS, _STRIP = 32, 512
_FACTORS = np.tile(np.array([[-0.5, 0.25], [0.5, 0.25]], np.float32), _STRIP // 2)


class LeafVectors(NamedTuple):
    """The leaves of some trees."""

    of_node: Array
    """For each node, as int32, the line of `vectors` that it adds if rows end in it."""
    vectors: Array
    """Float32 of shape (leaves, outputs)."""


@kernel
def project(output_gradients: Array, signs: Array, grad_hess: Array) -> None:
    """Write, for each line of `signs`, half the signed sum of the gradients and a quarter of the hessians' sum.

    Under the softmax, those are about the derivatives of telling the classes of one sign from the others.
    """
    by_output = borrowed(output_gradients).reshape(len(output_gradients), -1)
    by_tree = borrowed(grad_hess).reshape(len(grad_hess), -1)
    by_tree.fill(0.0)
    for start in range(0, by_tree.shape[1], _STRIP):
        for output in range(len(by_output)):
            terms = by_output[output, start : start + _STRIP]
            for tree in range(len(signs)):
                sums, factors = by_tree[tree, start:], _FACTORS[int(signs[tree, output] > 0)]
                for i in range(len(terms)):
                    sums[i] += terms[i] * factors[i]


@inline
def _nodes_of(page: PageRecord, lists: RowLists) -> Array:
    """Return each row's node in each tree, in the shape (trees, rows)."""
    nodes = np.empty((len(lists.order), page.rows), np.uint32)
    write_node_ids(lists, nodes)
    for tree in range(len(nodes)):
        for row in range(page.rows):
            nodes[tree, row] >>= 1
    return nodes


@kernel
def sum_leaves(queue: PageQueue, leaf_of_node: Array, scales: tuple[float, float], sums: Array) -> None:
    """Add the rows' gradients and hessians, as integers, to the sums of the leaves that the rows have reached.

    `sums` has the shape (groups of outputs, leaves, `OUTPUTS_AT_ONCE`, 2). Past the last output, it is garbage.
    """
    sums, taken = borrowed(sums), take_page(queue)
    integers = np.empty((_STRIP, OUTPUTS_AT_ONCE, 2), np.int64)
    while taken < len(queue.pages):
        page = queue.pages[taken]
        offsets, output_gradients = _nodes_of(page, lists_of(page)), output_gradients_of(page)
        for tree in range(page.trees):
            for row in range(page.rows):
                offsets[tree, row] = 8 * leaf_of_node[offsets[tree, row]]
        for group in range(len(sums)):
            own, outputs = sums[group], output_gradients[OUTPUTS_AT_ONCE * group :][:OUTPUTS_AT_ONCE]
            for start in range(0, page.rows, _STRIP):
                size = min(_STRIP, page.rows - start)
                for output in range(len(outputs)):
                    terms = outputs[output, start:]
                    for i in range(size):
                        integers[i, output, 0] = _nearest(terms[i, 0] * scales[0])
                        integers[i, output, 1] = _nearest(terms[i, 1] * scales[1])
                for tree in range(page.trees):
                    at = offsets[tree, start:]
                    for i in range(size):
                        add_eight(integers, 8 * i, own, at[i])
        taken = take_page(queue)


@inline
def _nearest(value: float) -> int:
    nearest: int = float_bits(value + ROUNDER) - ROUNDER_BITS
    return nearest


@helper
def add_vectors(nodes: Array, leaves: LeafVectors, scores: Array, first_row: int) -> None:
    """Add the vectors of `nodes`, of shape (trees, rows), to the scores from `first_row` on, tree by tree.

    A few rows at a time are copied to a tile, in which each row's scores lie side by side as a vector's do.
    """
    outputs, rows = len(scores), nodes.shape[1]
    tile = np.empty((min(rows, _TILE_ROWS), outputs))
    for start in range(0, rows, _TILE_ROWS):
        size, first = min(_TILE_ROWS, rows - start), np.uint64(first_row + start)
        for output in range(outputs):
            for i in range(np.uint64(size)):
                tile[i, output] = scores[output, first + i]
        for tree in range(len(nodes)):
            for i in range(size):
                leaf = np.uint64(leaves.of_node[nodes[tree, start + i]])
                for output in range(outputs):
                    tile[i, output] += leaves.vectors[leaf, output]
        for output in range(outputs):
            for i in range(np.uint64(size)):
                scores[output, first + i] = tile[i, output]


@helper
def add_vectors_to_page(page: PageRecord, lists: RowLists, leaves: LeafVectors) -> None:
    add_vectors(_nodes_of(page, lists), leaves, scores_of(page), 0)
