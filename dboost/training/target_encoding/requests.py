"""What the reducer asks of the shards about large categories, and how a shard answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from dboost.kernels.hashing import draw_rows, draw_uniform_for, mix_each, row_keys
from dboost.kernels.jit import Array
from dboost.kernels.target_statistics import look_up_bins, tally_categories
from dboost.learning.quantisation import Scales
from dboost.learning.randomness import stream
from dboost.learning.scratch import Scratch
from dboost.model.vocabulary import Vocabulary
from dboost.training.protocol.bin_layout import BinLayout
from dboost.training.protocol.partition import TRAIN
from dboost.training.protocol.requests import Request, not_replayed, replayed_with_fit
from dboost.training.target_encoding.codes import Coder, page_keys
from dboost.training.target_encoding.folds import Folds, RandomFolds, is_learnt, times_of
from dboost.training.target_encoding.outputs import statistic_gradients, statistic_outputs
from dboost.training.worker.backends.base import PageBackend
from dboost.training.worker.fit import ShardFit
from dboost.training.worker.requests import StatesRequest
from dboost.training.worker.row_state import PageState, TrainingState
from dboost.training.worker.shard import Shard
from dboost.training.worker.shared_sums import SharedSums

_SAMPLE_STREAM = stream("categories")


@dataclass(frozen=True)
class SampleContents(StatesRequest[list[tuple[Array, ...]]], replay=not_replayed):
    """Replies, for some training rows, with hashes of their features and their labels, and the column's keys."""

    column: str
    share: float

    def on_state(self, fit: ShardFit, state: TrainingState, scratch: Scratch) -> list[tuple[Array, ...]]:
        rows = _sampled(state, state.weights(scratch), self.share, scratch)
        by_target = state.page.arrays["labels"].load(scratch).take(rows, axis=1) + 0.0  # Minus zero is zero.
        labels = reduce(mix_each, by_target.view(np.uint64))
        (keys,) = page_keys(fit.spec.layout, state.page, [self.column], scratch, rows)
        return [(_contents(fit, state, scratch, rows), labels, keys)]


@dataclass(frozen=True)
class AssignFolds(StatesRequest[None], replay=replayed_with_fit):
    """Draws each training row's random fold: by its group, by its number, or by its features if `by_content`."""

    by_content: bool
    by_group: bool = True

    def on_state(self, fit: ShardFit, state: TrainingState, scratch: Scratch) -> None:
        seed = stream("statistics", fit.spec.params.random_state)
        draws = state.page.draws(seed, scratch, self.by_group)
        if self.by_content:
            draw_uniform_for(seed, _contents(fit, state, scratch).view(np.int64), draws)
        state.folds = state.folds or fit.backends[TRAIN].store.allocate("folds", draws.shape, np.uint8)
        folds = np.where(state.weights(scratch) == 0, 1, draws) * RandomFolds.count
        state.folds.save(folds.astype(np.uint8))


class SampledRows(NamedTuple):
    """Some rows of a dataset. Every array has the rows on its first axis."""

    numbers: Array
    times: Array
    folds: Array
    bins: Array
    keys: Array
    """The categories' keys, with one column for each category column that was asked for."""
    grad_hess: Array
    """Shape (rows, outputs, 2): the weighted gradients and hessians."""

    @classmethod
    def in_order(cls, parts: Sequence["SampledRows"]) -> "SampledRows":
        fields = list(map(np.concatenate, zip(*parts, strict=True)))
        order = np.argsort(fields[0])
        return cls(*(field[order] for field in fields))

    @property
    def gradients(self) -> Array:
        """The gradients as float64 of shape (outputs, rows). `hessians` has the same form."""
        return np.ascontiguousarray(self.grad_hess[..., 0].T, np.float64)

    @property
    def hessians(self) -> Array:
        return np.ascontiguousarray(self.grad_hess[..., 1].T, np.float64)


@dataclass(frozen=True)
class SampleRows(Request[list[SampledRows]], replay=not_replayed):
    """Samples the rows that are learnt from, or those of a validation set."""

    dataset: str
    columns: Sequence[str]
    share: float

    def answer(self, shard: Shard) -> list[SampledRows] | None:
        fit = shard.fit

        def work(state: PageState, scratch: Scratch) -> list[SampledRows]:
            weights, grad_hess = _weights_and_gradients(fit, state, scratch)
            rows = _sampled(state, weights, self.share, scratch)
            bins = np.empty((len(rows), len(fit.layout)), np.uint8)
            sample = SampledRows(
                numbers=state.page.row_numbers(scratch)[rows],
                times=times_of(state, scratch)[rows],
                folds=RandomFolds().of(state, fit.layout, scratch)[rows],
                bins=fit.layout.untile(state.bins.load(scratch)[:, rows], bins),
                keys=np.stack(page_keys(fit.spec.layout, state.page, self.columns, scratch, rows), axis=1),
                grad_hess=statistic_gradients(grad_hess[:, rows]).swapaxes(0, 1),
            )
            return [sample]

        return fit.over_pages(work, self.dataset)


@dataclass(frozen=True)
class SampleKeys(StatesRequest[list[Array]], replay=not_replayed):
    """Replies with the category keys of some training rows, in arrays of shape (columns, rows)."""

    columns: Sequence[str]
    share: float

    def on_state(self, fit: ShardFit, state: TrainingState, scratch: Scratch) -> list[Array]:
        rows = _sampled(state, state.weights(scratch), self.share, scratch)
        return [np.stack(page_keys(fit.spec.layout, state.page, self.columns, scratch, rows))]


class Contrast(NamedTuple):
    """A feature's bins as numbers from -1 to 1, along which categories have slopes."""

    feature: int
    by_bin: Array
    name: str


@dataclass(frozen=True)
class TallyCategories(Request[Array], replay=not_replayed, premerge=True):
    """Sums the training rows by category and fold, as `dboost.kernels.target_statistics.tally_categories` does."""

    columns: Sequence[str]
    vocabulary: Vocabulary
    folds: Folds
    contrast: Contrast | None
    """If there is a contrast, a category's Newton step is its slope along it."""
    scales: Scales

    def answer(self, shard: Shard) -> Array | None:
        fit = shard.fit
        coder = Coder(fit.spec.layout, self.columns, self.vocabulary)
        shape = len(self.vocabulary), self.folds.count, 1 + 2 * statistic_outputs(fit.spec)
        shared = SharedSums(shape, shard.resources.budget)

        def work(state: TrainingState, scratch: Scratch) -> None:
            codes = coder.codes(state.page, scratch)
            folds, grad_hess = (
                self.folds.of(state, fit.layout, scratch),
                statistic_gradients(_by_output(state, scratch)),
            )
            factors = scratch.ones(len(codes))
            if (contrast := self.contrast) is not None:
                factors = contrast.by_bin[fit.layout.feature_bins(state.bins.load(scratch), contrast.feature)]
            with shared.borrowed() as tallies:
                tally_categories(codes, folds, grad_hess, factors, self.scales, tallies)

        fit.over_pages(work, TRAIN)
        return shared.total()


@dataclass(frozen=True)
class EncodeCategories(Request[None], replay=replayed_with_fit):
    """Writes the bins of some new features, for the rows of some categories."""

    name: tuple[str, ...]
    """What `AddFeatures` calls these features."""
    columns: tuple[str, ...]
    vocabulary: Vocabulary
    folds: Folds
    bins: Array
    """Shape (categories, folds + 1, features)."""
    bins_if_new: Array
    """The bins of the categories that no request names, and of the rows whose category is hidden."""
    hidden_share: float
    """The share of training rows that are encoded as if their category were new."""

    def answer(self, shard: Shard) -> None:
        fit = shard.fit
        coder = Coder(fit.spec.layout, self.columns, self.vocabulary)

        def work(backend: PageBackend, state: PageState, scratch: Scratch) -> None:
            codes = coder.codes(state.page, scratch)
            if self.hidden_share:
                codes[_hidden(fit, state, self.hidden_share, scratch)] = -1
            if self.name in state.encoded:
                bins = state.encoded[self.name].load(scratch)
            else:
                shape = len(self.bins_if_new), state.page.rows
                state.encoded[self.name] = backend.store.allocate("encoded", shape, np.uint8)
                (bins := state.encoded[self.name].blank(scratch))[:] = self.bins_if_new[:, None]
            look_up_bins(codes, self.folds.of(state, fit.layout, scratch), self.bins, bins)
            state.encoded[self.name].save(bins)

        for backend in fit.backends.values():
            fit.over_pages(partial(work, backend), backend.dataset)


@dataclass(frozen=True)
class AddFeatures(Request[None], replay=replayed_with_fit):
    """Appends the encoded features of these names to every page, which then has `layout`."""

    layout: BinLayout
    names: tuple[tuple[str, ...], ...]
    hidden_shares: Mapping[int, float]
    """For category features that the pages already have, the share of training rows to make missing."""

    def answer(self, shard: Shard) -> None:
        fit = shard.fit

        def work(backend: PageBackend, state: PageState, scratch: Scratch) -> None:
            cells = scratch.array("cells", (state.page.rows, len(self.layout)), np.uint8)
            done = len(fit.layout)
            fit.layout.untile(state.bins.load(scratch), cells[:, :done])
            for feature, share in self.hidden_shares.items():
                cells[_hidden(fit, state, share, scratch), feature] = 0
            for name in self.names:
                added = state.encoded.pop(name).load(scratch)
                cells[:, done : done + len(added)], done = added.T, done + len(added)
            backend.replace_bins(state, self.layout, cells, None, scratch)

        for backend in fit.backends.values():
            fit.over_pages(partial(work, backend), backend.dataset)
        fit.set_layout(self.layout)


def _sampled(state: PageState, weights: Array, share: float, scratch: Scratch) -> Array:
    if "rows" not in state.page.arrays:  # The rows are consecutive, and this is faster.
        return draw_rows(_SAMPLE_STREAM, state.page.span.start, share, weights)
    return np.flatnonzero((state.page.draws(_SAMPLE_STREAM, scratch) < share) & (weights > 0))


def _hidden(fit: ShardFit, state: PageState, share: float, scratch: Scratch) -> Array:
    """Mark the rows whose category is hidden. All columns hide the same rows, as a new customer's would be."""
    draws = state.page.draws(stream("hidden", fit.spec.params.random_state), scratch)
    return np.asarray((draws < share) & is_learnt(state, fit.layout, scratch))


def _by_output(state: TrainingState, scratch: Scratch) -> Array:
    return (state.output_gradients or state.grad_hess).load(scratch)


def _weights_and_gradients(fit: ShardFit, state: PageState, scratch: Scratch) -> tuple[Array, Array]:
    """Return a page's weights, gradients and hessians. Validation rows store none, so theirs are computed."""
    if isinstance(state, TrainingState):
        return state.weights(scratch), _by_output(state, scratch)
    rows = fit.spec.with_class_weights(state.page.with_scores(state.scores.load(scratch), scratch))
    return rows.weights, fit.spec.grad_hess(rows, scratch)


def _contents(fit: ShardFit, state: PageState, scratch: Scratch, rows: Array | slice = slice(None)) -> Array:
    arrays, layout = state.page.arrays, fit.spec.layout
    page = arrays["bins"].load(scratch)[:, rows]
    keys = row_keys(layout.untile(page, scratch.array("cells", (page.shape[1], len(layout)), np.uint8)))
    for name in sorted(name for name in arrays if name.startswith("keys:")):
        keys = mix_each(keys, arrays[name].load(scratch)[rows])
    return keys
