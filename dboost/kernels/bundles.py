"""Features of few bins share a byte, so that one addition to a histogram counts a row for all of them.

A *bundle* is one byte of a row. Its value, the *code*, is a number whose digits are the bins of its features. A
feature of many bins has a bundle to itself, and its code is then simply its bin.
"""

from typing import Any, NamedTuple

import numpy as np

from dboost.kernels.jit import Array, inline, kernel
from dboost.kernels.routing import Routing, is_right
from dboost.kernels.transposition import transpose

DIGIT = np.dtype([(name, np.int64) for name in ("bundle", "step", "bins", "start", "lower")])
"""A feature's bin is ``code // step % bins``, and its cells in a histogram begin at `start`.

`lower` is the feature that is the next lower digit of the bundle, or -1.
"""

_BLOCK_ROWS = 320  # At a power of two, all the lines of a block would share a few cache sets.


class Bundles(NamedTuple):
    digits: Array
    """A `DIGIT` for each feature."""
    highest: Array
    """The feature that is each bundle's highest digit. A byte that only fills up the last tile has -1."""


@kernel
def write_codes(cells: Array, digits: Array, page: Array) -> None:
    """Bundle bins of shape (rows, features) into a page of shape (tiles, rows, width)."""
    tiles, rows, width = page.shape
    bins = np.empty((len(digits), _BLOCK_ROWS), np.uint8)
    codes = np.empty((tiles * width, _BLOCK_ROWS), np.uint8)
    for first in range(0, rows, _BLOCK_ROWS):
        size = min(_BLOCK_ROWS, rows - first)
        transpose(cells[first:], bins, size, len(digits))
        codes.fill(0)
        for feature in range(len(digits)):
            bundle, step = digits[feature].bundle, np.uint8(digits[feature].step)
            for row in range(_BLOCK_ROWS):
                codes[np.uint64(bundle), row] += np.uint8(bins[feature, row] * step)
        for tile in range(tiles):
            transpose(codes[tile * width :], page[tile, first:], width, size)


@kernel
def read_bins(page: Array, digits: Array, cells: Array) -> None:
    """Undo `write_codes`."""
    tiles, rows, width = page.shape
    bins = np.empty((len(digits), _BLOCK_ROWS), np.uint8)
    codes = np.empty((tiles * width, _BLOCK_ROWS), np.uint8)
    for first in range(0, rows, _BLOCK_ROWS):
        size = min(_BLOCK_ROWS, rows - first)
        for tile in range(tiles):
            transpose(page[tile, first:], codes[tile * width :], size, width)
        for feature in range(len(digits)):
            bundle, count = digits[feature].bundle, digits[feature].bins
            reciprocals = reciprocals_of(digits[feature].step, count)
            for row in range(_BLOCK_ROWS):
                bins[feature, row] = bin_in_code(codes[np.uint64(bundle), row], reciprocals, count)
        transpose(bins, cells[first:], len(digits), size)


@inline
def reciprocals_of(step: int, bins: int) -> tuple[Any, Any]:
    """A byte times one of these, shifted right by 16 bits, is its exact quotient. Unlike `//`, that vectorises."""
    return np.uint32(2**16 // step + 1), np.uint32(2**16 // (step * bins) + 1)


@inline
def bin_in_code(code: Any, reciprocals: tuple[Any, Any], bins: int) -> Any:
    """Return ``code // step % bins``."""
    by_step, by_span = reciprocals
    return (np.uint32(code) * by_step >> 16) - (np.uint32(code) * by_span >> 16) * np.uint32(bins)


@kernel
def route_by_codes(routing: Routing, digits: Array, result: Routing) -> None:
    """Write the same splits as splits on bundles."""
    for node in range(len(routing.lefts)):
        digit, words = digits[routing.features[node]], result.goes_right[node]
        result.features[node] = digit.bundle
        is_alone = digit.step == 1 and digit.bins > 128
        for word in range(4):
            words[word] = routing.goes_right[node, word] * np.uint64(is_alone)
        if is_alone or routing.lefts[node] == node:
            continue
        reciprocals, bins = reciprocals_of(digit.step, digit.bins), digit.bins
        for code in range(256):
            value = bin_in_code(code, reciprocals, bins)
            words[code >> 6] |= is_right(routing.goes_right[node], np.uint64(value)) << np.uint64(code & 63)


@inline
def take_highest_digit(joint: Array, digit: Any, words: int, own: Array) -> None:
    """Sum a bundle's packed cells by their highest digit into `own`, and by the lower digits within `joint`.

    Both are flat, with this many `words` a cell.
    """
    span = digit.step * words
    for value in range(digit.bins):
        block, total, odd_words = joint[value * span : (value + 1) * span], 0, 0
        # Cells of two words need the sums of the even and of the odd words apart.
        for i in range(len(block)):
            total += block[i]
            odd_words += block[i] * (i & 1)
        own[value * words] = total - odd_words * (words - 1)
        if words == 2:
            own[2 * value + 1] = odd_words
        for i in range(len(block) if value else 0):
            joint[i] += block[i]
