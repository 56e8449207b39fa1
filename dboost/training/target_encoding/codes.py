"""Numbering the categories of rows, for one column or a pair of columns."""

from collections.abc import Sequence

import numpy as np

from dboost.kernels.hashing import number_by_appearance
from dboost.kernels.jit import Array
from dboost.kernels.target_statistics import look_up_codes
from dboost.learning.scratch import Scratch
from dboost.model.encodings import combine_keys
from dboost.model.vocabulary import Vocabulary
from dboost.training.protocol.bin_layout import BinLayout
from dboost.training.protocol.page import Page


def distinct_rows(keys: Array) -> tuple[Array, Array]:
    """Return the first row of each distinct key, in ascending order of the keys, and each row's place among them.

    `np.unique` gives the same, but sorts all the rows.
    """
    firsts, codes = np.empty(len(keys), np.int64), np.empty(len(keys), np.int64)
    firsts = firsts[: number_by_appearance(keys, firsts, codes)]
    order, ranks = np.argsort(keys[firsts]), np.empty_like(firsts)
    ranks[order] = np.arange(len(order))
    return firsts[order], ranks.take(codes)


def page_keys(
    layout: BinLayout, page: Page, columns: Sequence[str], scratch: Scratch, rows: Array | slice = slice(None)
) -> list[Array]:
    """Return each column's keys. They are copies, because the spilled keys of all columns share one buffer."""

    def of(column: str) -> Array:
        if (keys := page.load(f"keys:{column}", scratch)) is not None:
            return np.array(keys[rows])
        # Categories that have bins need no keys in the pages.
        return _keys_by_bin(layout, column).take(_bins(layout, page, column, scratch)[rows], mode="clip")

    return list(map(of, columns))


class Coder:
    """Finds the codes that a page's rows have in a vocabulary of combined keys, or -1 where they have none."""

    def __init__(self, layout: BinLayout, columns: Sequence[str], vocabulary: Vocabulary) -> None:
        self._layout, self._columns, self._vocabulary = layout, columns, vocabulary
        self._by_bins = None
        # A feature with no categories may only hold the place of a column that has keys.
        if all(column in layout.categories and len(layout.categories[column][1]) for column in columns):
            grids = np.meshgrid(*(_keys_by_bin(layout, column) for column in columns), indexing="ij")
            codes = vocabulary.codes(combine_keys([grid.ravel() for grid in grids])).reshape(grids[0].shape)
            # A single column is looked up as a pair of itself.
            self._by_bins = codes if len(columns) > 1 else np.diag(codes)

    def codes(self, page: Page, scratch: Scratch) -> Array:
        layout, columns = self._layout, self._columns
        if self._by_bins is None:
            return self._vocabulary.codes(combine_keys(page_keys(layout, page, columns, scratch)))
        bins, codes = page.arrays["bins"].load(scratch), scratch.array("codes", (page.rows,), np.int32)
        found = [layout.feature_bins(bins, layout.categories[column][0]) for column in columns]
        look_up_codes(found[0], found[-1], self._by_bins, codes)
        return codes


def _bins(layout: BinLayout, page: Page, column: str, scratch: Scratch) -> Array:
    return layout.feature_bins(page.arrays["bins"].load(scratch), layout.categories[column][0])


def _keys_by_bin(layout: BinLayout, column: str) -> Array:
    return np.concatenate([np.zeros(1, np.uint64), layout.categories[column][1].keys])
