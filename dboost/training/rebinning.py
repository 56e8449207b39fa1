"""`rebin_every`: choosing the bins of the number columns again, weighted by the hessians."""

from dataclasses import dataclass

import numpy as np

from dboost.kernels.jit import Array
from dboost.learning.scratch import Scratch
from dboost.model.encodings import Numbers
from dboost.training.dataset.converters import Bins
from dboost.training.dataset.page_reader import read_again
from dboost.training.dataset.query_sort import exchanging_queries
from dboost.training.dataset.sketch import Sketch
from dboost.training.dataset.summaries import SAMPLE_STREAM
from dboost.training.protocol.bin_layout import BinLayout
from dboost.training.protocol.requests import Request, Shards, not_replayed, replayed_with_fit
from dboost.training.worker.backends.base import PageBackend
from dboost.training.worker.fit import ShardFit
from dboost.training.worker.requests import StatesRequest
from dboost.training.worker.row_state import PageState, TrainingState
from dboost.training.worker.shard import Shard


@dataclass(frozen=True)
class SampleHessians(StatesRequest[list[tuple[Array, Array]]], replay=not_replayed):
    """Replies with the numbers of the rows that the quantiles come from, and each one's sum of hessians."""

    share: float

    def on_state(self, fit: ShardFit, state: TrainingState, scratch: Scratch) -> list[tuple[Array, Array]]:
        sampled = np.flatnonzero(state.page.draws(SAMPLE_STREAM, scratch) < self.share)
        hessians = np.cumsum(state.grad_hess.load(scratch)[:, sampled, 1], axis=0, dtype=np.float64)[-1]
        return [(state.page.row_numbers(scratch)[sampled], hessians)]


@dataclass(frozen=True)
class BinAgain(Request[None], replay=replayed_with_fit):
    """Bins the number columns at the thresholds of `layout`, and keeps the bins of the other features."""

    layout: BinLayout

    def answer(self, shard: Shard) -> None:
        for backend in shard.fit.backends.values():
            self._rebin(shard, backend)
        shard.fit.set_layout(self.layout)

    def new_converter(self) -> Bins:
        return Bins([self.layout.features[index] for index in self._changed])

    @property
    def _changed(self) -> list[int]:
        return [
            index for index, encoding in enumerate(self.layout.encodings) if isinstance(encoding, Numbers)
        ]

    def _rebin(self, shard: Shard, backend: PageBackend) -> None:
        layout, before, changed = self.layout, backend.layout, self._changed

        def from_records(state: PageState, records: Array, scratch: Scratch) -> None:
            cells = scratch.array("cells", (state.page.rows, len(layout)), np.uint8)
            before.untile(state.bins.load(scratch), cells)[:, changed] = records["bins"]
            backend.replace_bins(state, layout, cells, None, scratch)

        def from_source(state: PageState, scratch: Scratch) -> None:
            source = shard.source_of(backend.dataset, state.page.span)
            backend.replace_bins(state, layout, np.empty((state.page.rows, 0)), source, scratch)

        if backend.is_dense:
            read_again(shard, backend, self.new_converter(), from_records)
        else:
            shard.fit.over_pages(from_source, backend.dataset)


def rebin(shards: Shards, sketch: Sketch, layout: BinLayout) -> BinLayout:
    """Choose the bins again and return the new layout. The shards must have stored the hessians of all rows."""
    rows, hessians = map(np.concatenate, zip(*shards.ask(SampleHessians(sketch.sample_share)), strict=True))
    order = np.argsort(rows)
    rows, hessians = rows[order], hessians[order]
    found = sketch.choose_bins(shards, lambda wanted: hessians[np.searchsorted(rows, wanted)])
    numbers = [feature for feature in found.features if isinstance(feature.encoding, Numbers)]
    new = {feature.encoding: feature for feature in numbers}
    layout = BinLayout([new.get(feature.encoding, feature) for feature in layout.features])
    request = BinAgain(layout)
    with exchanging_queries(shards, request.new_converter()):
        shards.ask(request)
    return layout
