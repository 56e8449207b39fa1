"""Changing a fit's pages after it has begun: other scores, or other bins."""

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from dboost.kernels.jit import Array
from dboost.learning.scratch import Scratch
from dboost.model.encodings import Numbers
from dboost.model.predictor import Predictor
from dboost.training.dataset.converters import Bins, Converter, ModelScores
from dboost.training.dataset.page_reader import PageReader
from dboost.training.dataset.summaries import SAMPLE_STREAM
from dboost.training.protocol.bin_layout import BinLayout
from dboost.training.protocol.resources import PageArray
from dboost.training.worker.backends.packings import Sparse, packing_of
from dboost.training.worker.row_state import PageState, TrainingState, fill_slot
from dboost.training.worker.shard import Shard


def take_scores(shard: Shard, predictor: Predictor) -> None:
    """Set the scores to a fitted model's."""

    def revise(state: PageState, records: Array, scratch: Scratch) -> None:
        fill_slot(state.scores, records["scores"].T, scratch)

    for dataset in shard.stores:
        _reread(shard, dataset, ModelScores(predictor), revise)


def bin_again(shard: Shard, layout: BinLayout) -> None:
    """Take the new thresholds of the number columns from `layout`."""
    fit = shard.fit
    changed = [index for index, encoding in enumerate(layout.encodings) if isinstance(encoding, Numbers)]

    def revise(state: PageState, records: Array, scratch: Scratch) -> None:
        cells = scratch.array("cells", (state.page.rows, len(layout)), np.uint8)
        fit.layout.untile(state.bins.load(scratch), cells)[:, changed] = records["bins"]
        replace_bins(shard, state, layout, cells, scratch)

    def revise_sparse(state: PageState, scratch: Scratch) -> None:
        bins = Sparse(layout).bin(shard.source_of(state.page.dataset, state.page.span), scratch)
        _own_bins(shard, state, bins.shape, bins.dtype).save(bins)

    sparse = [state for state in fit.states if isinstance(packing_of(state.bins.shape, layout), Sparse)]
    fit.resources.map_reduce(revise_sparse, sparse)
    for dataset in shard.stores.keys() - {state.page.dataset for state in sparse}:
        _reread(shard, dataset, Bins([layout.features[index] for index in changed]), revise)
    fit.layout = layout


def sample_hessians(share: float, state: TrainingState, scratch: Scratch) -> list[tuple[Array, Array]]:
    """The numbers of the rows that the quantiles come from, and each one's sum of hessians."""
    sampled = np.flatnonzero(state.page.draws(SAMPLE_STREAM, scratch) < share)
    hessians = np.cumsum(state.grad_hess.load(scratch)[:, sampled, 1], axis=0, dtype=np.float64)[-1]
    return [(state.page.row_numbers(scratch)[sampled], hessians)]


def _own_bins(shard: Shard, state: PageState, shape: tuple[int, ...], dtype: DTypeLike) -> PageArray:
    """Pages never change, so a fit's first change goes to a slot of its own."""
    if state.bins is state.page.arrays["bins"]:
        state.bins = shard.fit.store.allocate("bins", shape, dtype)
    return state.bins


def replace_bins(shard: Shard, state: PageState, layout: BinLayout, cells: Array, scratch: Scratch) -> None:
    slot = _own_bins(shard, state, layout.page_shape(state.page.rows), np.uint8)
    slot.save(layout.tile(cells, slot.blank(scratch)))


def _reread(
    shard: Shard, dataset: str, converter: Converter, revise: Callable[[PageState, Array, Scratch], None]
) -> None:
    states = {state.page.span: state for state in shard.fit.states if state.page.dataset == dataset}
    PageReader(shard, dataset, converter, shard.fit.spec.group).into_pages(
        lambda span, records, scratch: revise(states[span], records, scratch)
    )
