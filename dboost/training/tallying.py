"""A shard's side of target statistics."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dboost.kernels.hashing import draw_uniform_for, mix_each, row_keys
from dboost.kernels.jit import Array
from dboost.kernels.statistics import look_up_bins, tally_categories
from dboost.learning.randomness import stream
from dboost.learning.scaling import Scales
from dboost.learning.scratch import Scratch
from dboost.learning.statistics import FOLDS, MOST_OUTPUTS
from dboost.model.encodings import combine_keys
from dboost.model.vocabulary import Vocabulary
from dboost.training.passes import ShardFit
from dboost.training.states import PageState, TrainingState

_SAMPLE_STREAM = stream("categories")


@dataclass(frozen=True)
class Tallier:
    fit: ShardFit

    def sample_contents(self, column: str, share: float) -> list[tuple[Array, ...]] | None:
        """Of some training rows: the keys of all their features together, the labels, and a column's keys."""

        def work(state: TrainingState, scratch: Scratch) -> list[tuple[Array, ...]]:
            rows = self._sampled(state, share, scratch)
            labels = state.page.slots["labels"].load(scratch)[rows]
            keys = self._keys(state, column, scratch, rows)
            return [(self._contents(state, scratch, rows), labels, keys)]

        return self.fit.over_training(work)

    def assign_folds(self, by_content: bool) -> None:
        """A row that is not learnt from is in the fold after the last, which sees all the others."""
        seed = stream("statistics", self.fit.spec.learning.random_state)

        def work(state: TrainingState, scratch: Scratch) -> None:
            draws = state.page.draws(seed, scratch, by_group=True)
            if by_content:
                draw_uniform_for(seed, self._contents(state, scratch).view(np.int64), draws)
            state.folds = self.fit.store.allocate("folds", draws.shape, np.uint8)
            state.folds.save(np.where(state.weights(scratch) == 0, FOLDS, draws * FOLDS).astype(np.uint8))

        self.fit.over_training(work)

    def sample_rows(self, columns: Sequence[str], share: float) -> list[tuple[Array, ...]] | None:
        """Of some training rows: the numbers, folds, pairs, and then each column's keys. Rows come first."""

        def work(state: TrainingState, scratch: Scratch) -> list[tuple[Array, ...]]:
            rows = self._sampled(state, share, scratch)
            pairs = state.pairs.load(scratch)[:MOST_OUTPUTS, rows].swapaxes(0, 1)
            keys = (self._keys(state, column, scratch, rows) for column in columns)
            return [(state.page.row_numbers(scratch)[rows], self._folds(state, scratch)[rows], pairs, *keys)]

        return self.fit.over_training(work)

    def sample_keys(self, columns: Sequence[str], share: float) -> list[Array] | None:
        def work(state: TrainingState, scratch: Scratch) -> list[Array]:
            return [self._combined(state, columns, scratch, self._sampled(state, share, scratch))]

        return self.fit.over_training(work)

    def tally(self, columns: Sequence[str], vocabulary: Vocabulary, scales: Scales) -> Array | None:
        """As `dboost.kernels.statistics.tally_categories` fills it."""
        outputs, adding = min(MOST_OUTPUTS, self.fit.spec.objective.outputs), threading.Lock()
        tallies = np.zeros((len(vocabulary), FOLDS, 1 + 2 * outputs), np.int64)

        def work(state: TrainingState, scratch: Scratch) -> None:
            codes, folds = (
                vocabulary.codes(self._combined(state, columns, scratch)),
                self._folds(state, scratch),
            )
            pairs = state.pairs.load(scratch)
            with adding:
                tally_categories(codes, folds, pairs, (scales.gradient, scales.hessian), tallies)

        self.fit.over_training(work)
        return tallies if self.fit.training else None

    def encode(self, columns: tuple[str, ...], vocabulary: Vocabulary, table: Array, others: Array) -> None:
        """Bin the statistics of these categories. `others` has the bins of those that no call names."""

        def work(state: PageState, scratch: Scratch) -> None:
            if columns in state.derived:
                bins = state.derived[columns].load(scratch)
            else:
                state.derived[columns] = self.fit.store.allocate(
                    "derived", (len(others), state.page.rows), np.uint8
                )
                (bins := state.derived[columns].blank(scratch))[:] = others[:, None]
            codes = vocabulary.codes(self._combined(state, columns, scratch))
            look_up_bins(codes, self._folds(state, scratch), table, bins)
            state.derived[columns].save(bins)

        self.fit.resources.fold(work, self.fit.states)

    def _sampled(self, state: TrainingState, share: float, scratch: Scratch) -> Array:
        return np.flatnonzero(
            (state.page.draws(_SAMPLE_STREAM, scratch) < share) & (state.weights(scratch) > 0)
        )

    def _folds(self, state: PageState, scratch: Scratch) -> Array:
        return state.folds.load(scratch) if state.folds else np.full(state.page.rows, FOLDS, np.uint8)

    def _contents(self, state: PageState, scratch: Scratch, rows: Array | slice = slice(None)) -> Array:
        slots = state.page.slots
        keys = row_keys(np.ascontiguousarray(slots["bins"].load(scratch)[:, rows]))
        for name in sorted(name for name in slots if name.startswith("keys:")):
            keys = mix_each(keys, slots[name].load(scratch)[rows])
        return keys

    def _combined(
        self, state: PageState, columns: Sequence[str], scratch: Scratch, rows: Array | slice = slice(None)
    ) -> Array:
        return combine_keys([self._keys(state, column, scratch, rows) for column in columns])

    def _keys(self, state: PageState, column: str, scratch: Scratch, rows: Array | slice) -> Array:
        """A copy, because the spilled keys of all columns share one buffer."""
        keys = state.page.load(f"keys:{column}", scratch)
        if keys is not None:
            return np.array(keys[rows])
        layout = self.fit.spec.layout  # Categories that have bins need no keys in the pages.
        index, vocabulary = layout.categories[column]
        tile, position = divmod(index, layout.width)
        bins = state.page.slots["bins"].load(scratch)[tile, rows, position]
        return np.concatenate([np.zeros(1, np.uint64), vocabulary.keys]).take(bins, mode="clip")
