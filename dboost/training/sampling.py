"""`resample_every`: trees grow on a compact copy of a sample, and the full pages catch up once in k rounds."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from dboost.kernels.gradients import store_gradients
from dboost.kernels.jit import Array
from dboost.learning import sampling
from dboost.learning.randomness import stream
from dboost.learning.rows import Rows
from dboost.learning.scratch import Scratch
from dboost.training.protocol.messages import RoundReply, RoundStart, RoundUpdate
from dboost.training.protocol.page import Page
from dboost.training.protocol.partition import TRAIN
from dboost.training.worker.backends.packings import packing_of
from dboost.training.worker.fit import ShardFit
from dboost.training.worker.row_state import PageState, TrainingState

_Block = Mapping[str, Array]
"""Some rows' arrays, by the name of their slot. Rows are on the last axis, except in bins."""


class SampledFit(ShardFit):
    """Has the sample for training pages, and a copy of the held-out rows for one more validation set."""

    def __init__(self, full: ShardFit) -> None:
        params = replace(full.spec.params, sampling="uniform", subsample=1.0)
        super().__init__(
            replace(full.spec, params=params, holdout=None, class_weights=None), [], full.resources
        )
        self.layout, self._full = full.layout, full
        self.states = [state for state in full.states if not isinstance(state, TrainingState)]
        self._pending: list[RoundUpdate] = []
        self._blocks: dict[tuple[Scratch, str], list[_Block]] = {}
        self._page_rows = max((state.page.rows for state in full.states), default=0)

    def add(self, updates: Sequence[RoundUpdate], to_base_margin: bool) -> None:
        super().add(updates, to_base_margin)
        self._pending += updates

    def advance(self, update: RoundUpdate | None, finished: int, opening: RoundStart | None) -> RoundReply:
        self._pending += [update] if update else []
        return super().advance(update, finished, opening)

    def absorb(self, other: ShardFit) -> None:
        assert isinstance(other, SampledFit)
        super().absorb(other)
        self._full.absorb(other._full)

    def keep_only(self, pages: Sequence[Page]) -> bool:
        return False  # A page of the sample has rows of many others.

    def close(self) -> None:
        super().close()
        self._full.close()

    def unsampled(self) -> tuple[ShardFit, Sequence[RoundUpdate]]:
        super().close()
        return self._full, self._pending

    def draw(self, number: int, certain: float | None) -> None:
        """Rows are weighted by 1 / chance. `certain` is for sampling by gradient."""
        full, params = self._full, self._full.spec.params

        def work(state: TrainingState, scratch: Scratch) -> None:
            rows, bins = state.learning_rows(scratch), state.bins.load(scratch)
            draws = state.page.draws(stream("rows", params.random_state, number), scratch)
            if certain is not None:
                factors = sampling.gradient_factors(
                    draws, _sizes(full, rows, scratch), certain, params.subsample
                )
            else:
                factors = sampling.FACTORS[params.sampling](draws, params.subsample) / params.subsample
            self._copy(TRAIN, state, bins, rows, factors * rows.weights, scratch)
            if full.spec.holdout and state.held:
                weights = state.page.weights(scratch) * state.held.load(scratch)
                self._copy(full.spec.holdout.name, state, bins, rows, weights, scratch)

        def finish(scratch: Scratch) -> None:
            for owner, dataset in list(self._blocks):
                if owner is scratch:
                    self._write_page(dataset, scratch)

        self.resources.map_reduce(work, full.training, finish, ahead=TrainingState.expect_scoring)

    def _copy(
        self, dataset: str, state: PageState, bins: Array, rows: Rows, weights: Array, scratch: Scratch
    ) -> None:
        kept = np.flatnonzero(weights)
        if not len(kept):
            return
        block = {
            "bins": packing_of(bins.shape, self.layout).take(bins, kept),
            "scores": rows.scores.take(kept, axis=1),
            "labels": rows.labels[kept],
            "weights": weights[kept],
            "rows": state.page.span.start + kept,
        }
        waiting = sum(len(other["labels"]) for other in self._blocks.get((scratch, dataset), []))
        if waiting + len(kept) > self._page_rows:
            self._write_page(dataset, scratch)
        self._blocks.setdefault((scratch, dataset), []).append(block)

    def _write_page(self, dataset: str, scratch: Scratch) -> None:
        blocks = self._blocks.pop((scratch, dataset))
        arrays = {
            name: np.concatenate([x[name] for x in blocks], axis=-1) for name in blocks[0] if name != "bins"
        }
        arrays["bins"] = packing_of(blocks[0]["bins"].shape, self.layout).join([x["bins"] for x in blocks])
        scores = arrays.pop("scores")
        kept = {
            name: self.store.allocate(f"sampled {name}", array.shape, array.dtype)
            for name, array in arrays.items()
        }
        state = self.allocate(Page(dataset, range(0), scores.shape[1], kept))
        for name, array in arrays.items():
            kept[name].save(array)
        state.scores.save(scores)
        self.states.append(state)


def weigh(fit: ShardFit, pending: Sequence[RoundUpdate]) -> Array | None:
    """Add the rounds that the full pages lack. Returns how many rows have each size, if that decides the draw."""

    def work(state: TrainingState, scratch: Scratch) -> Array | None:
        rows = state.learning_rows(scratch)
        if pending:
            bins = state.bins.load(scratch)
            for update in pending:
                fit.add_from_roots(update, bins, rows.scores, scratch)
            state.scores.save(rows.scores)
        if fit.spec.params.sampling != "gradient":
            return None
        return sampling.count_sizes(_sizes(fit, rows, scratch)[rows.weights > 0])

    return fit.resources.map_reduce(work, fit.training, ahead=TrainingState.expect_scoring)


def _sizes(fit: ShardFit, rows: Rows, scratch: Scratch) -> Array:
    grad_hess = scratch.array("pairs", (*rows.scores.shape, 2), np.float32)
    store_gradients(
        *fit.spec.objective.derivatives(rows, scratch)[1:], rows.weights, fit.spec.gradient_unit, grad_hess
    )
    return sampling.gradient_sizes(grad_hess)
