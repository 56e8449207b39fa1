"""Walking fitted trees with encoded values."""

import sys
from typing import Any

import numpy as np

from dboost.kernels.jit import Array, kernel

LARGEST = sys.float_info.max
BLOCK = 64
"""Rows that walk a tree together, so that their loads overlap."""

STEP = np.dtype([("threshold", "f8"), ("position", "u4"), ("left", "u4")])
"""A row goes right if the value at `position` in its block is above `threshold`.

A block holds each feature twice: with missing values lowest, then highest. `position` is
``(2 * feature + missing goes right) * BLOCK``. Leaves and category splits have an infinite threshold, and
a leaf is its own left child.
"""

TREE = np.dtype([("root", "u4"), ("depth", "u4"), ("output", "u4"), ("has_categories", "u4")])


@kernel
def add_trees(
    matrix: Array, trees: Array, steps: Array, goes_right: Array, values: Array, scores: Array
) -> None:
    """Add the trees' values for `matrix`, of shape (features, rows), to `scores`, of shape (outputs, rows).

    `goes_right` has four words for each node, with a bit for missing and then one for each category code.
    """
    features, rows = matrix.shape
    block = np.empty(2 * features * BLOCK)
    codes = np.empty(2 * features * BLOCK, np.uint8)
    at = np.empty(BLOCK, np.uint32)
    for start in range(0, rows, BLOCK):
        size = min(BLOCK, rows - start)
        for feature in range(features):
            for i in range(size):
                value = matrix[feature, np.uint64(start + i)]
                value = LARGEST if value > LARGEST else value
                low, high = np.uint64(2 * feature * BLOCK + i), np.uint64((2 * feature + 1) * BLOCK + i)
                block[low], block[high] = value, value if value == value else np.inf
                codes[low] = np.uint8(value + 1.0 if 0.0 <= value < 255.0 else 0.0)
        for tree in trees:
            for i in range(size):
                at[i] = tree["root"]
            for _ in range(tree["depth"]):
                for i in range(size):
                    step = steps[at[i]]
                    position = np.uint64(step["position"] + i)
                    right = np.uint64(block[position] > step["threshold"])
                    if tree["has_categories"]:
                        code = np.uint64(codes[position])
                        word = goes_right[at[i], code >> np.uint64(6)]
                        right |= (word >> (code & np.uint64(63))) & np.uint64(1)
                    at[i] = np.uint64(step["left"]) + right
            for i in range(size):
                scores[tree["output"], np.uint64(start + i)] += values[at[i]]


@kernel
def gather_columns(array: Array, first_row: int, positions: Any, matrix: Array) -> None:
    """Copy some columns of a (rows, columns) array into the rows of `matrix`."""
    for start in range(0, matrix.shape[1], BLOCK):
        for feature in range(len(positions)):
            for row in range(start, min(start + BLOCK, matrix.shape[1])):
                matrix[feature, np.uint64(row)] = array[
                    np.uint64(first_row + row), np.uint64(positions[feature])
                ]
