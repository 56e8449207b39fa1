"""What the reducer asks of the shards about dates, and how a shard answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from dboost.kernels.binning import bin_values
from dboost.kernels.jit import Array
from dboost.learning.randomness import stream
from dboost.learning.scratch import Scratch
from dboost.learning.vector_leaves import draw_signs
from dboost.model.calendar_parts import part_of
from dboost.model.encodings import CalendarPart
from dboost.training.dataset.converters import clock_field, padded
from dboost.training.protocol.bin_layout import BinLayout
from dboost.training.protocol.requests import Request, not_replayed, replayed_with_fit
from dboost.training.worker.backends.base import PageBackend
from dboost.training.worker.fit import ShardFit
from dboost.training.worker.requests import StatesRequest
from dboost.training.worker.row_state import PageState, TrainingState
from dboost.training.worker.shard import Shard

_SAMPLE_STREAM = stream("calendar")
_MOST_SIGNALS = 9  # Two of many outputs have the same sign in all of these only once in 512 times.


class DatedRows(NamedTuple):
    """Some of the rows that are learnt from. Every array has the rows on its last axis."""

    numbers: Array
    clocks: Array
    """One line for each date column that was asked for."""
    bins: Array
    """One line for each feature."""
    signals: Array
    """Shape (signals, 2, rows): the weighted gradients and hessians in which effects are sought."""

    @classmethod
    def in_order(cls, parts: Sequence["DatedRows"]) -> "DatedRows":
        fields = [np.concatenate(own, axis=-1) for own in zip(*parts, strict=True)]
        order = np.argsort(fields[0])
        return cls(*(field.take(order, axis=-1) for field in fields))


@dataclass(frozen=True)
class SampleDatedRows(StatesRequest[list[DatedRows]], replay=not_replayed):
    """Samples the training rows, whose gradients the shards must have stored for round 0."""

    columns: Sequence[str]
    share: float

    def on_state(self, fit: ShardFit, state: TrainingState, scratch: Scratch) -> list[DatedRows]:
        page, weights = state.page, state.weights(scratch)
        rows = np.flatnonzero((page.draws(_SAMPLE_STREAM, scratch) < self.share) & (weights > 0))
        by_output = (state.output_gradients or state.grad_hess).load(scratch)
        signals = _few(by_output[:, rows].transpose(0, 2, 1)).astype(np.float64)
        if fit.spec.objective.leaf_quantiles is not None:
            # These gradients are only signs, which a strong trend leaves no room to change.
            weights = weights[rows]
            errors = state.scores.load(scratch)[0, rows] - page.labels(scratch)[rows]
            signals = np.concatenate([signals, [[errors / fit.spec.gradient_unit * weights, weights]]])
        cells = np.empty((len(rows), len(fit.layout)), np.uint8)
        sample = DatedRows(
            numbers=page.row_numbers(scratch)[rows],
            clocks=np.stack([page.arrays[clock_field(name)].load(scratch)[rows] for name in self.columns]),
            bins=fit.layout.untile(state.bins.load(scratch).take(rows, axis=1), cells).T,
            signals=signals,
        )
        return [sample]


def _few(signals: Array) -> Array:
    """Replace many outputs by a few sums of their gradients with random signs."""
    if len(signals) <= _MOST_SIGNALS:
        return signals
    signs = draw_signs(0, 0, _MOST_SIGNALS, len(signals))
    sums = np.zeros((_MOST_SIGNALS, *signals.shape[1:]))
    for output, (gradients, hessians) in enumerate(signals):
        sums[:, 0] += signs[:, output, None] * gradients
        sums[:, 1] += hessians
    return sums


@dataclass(frozen=True)
class AddParts(Request[None], replay=replayed_with_fit):
    """Appends the calendar features at the end of `layout` to every page, from the clocks that it holds."""

    layout: BinLayout

    def answer(self, shard: Shard) -> None:
        fit, layout = shard.fit, self.layout

        def work(backend: PageBackend, state: PageState, scratch: Scratch) -> None:
            page = state.page
            cells = scratch.array("cells", (page.rows, len(layout)), np.uint8)
            fit.layout.untile(state.bins.load(scratch), cells[:, : len(fit.layout)])
            for index, feature in enumerate(layout.features[len(fit.layout) :], len(fit.layout)):
                encoding = feature.encoding
                assert isinstance(encoding, CalendarPart)
                clocks = page.arrays[clock_field(encoding.columns[0])].load(scratch)
                values = part_of(encoding.part, clocks, scratch.array("numbers", (page.rows,)))
                bin_values(values, padded(feature.thresholds), cells, index)
            backend.replace_bins(state, layout, cells, None, scratch)

        for backend in fit.backends.values():
            fit.over_pages(partial(work, backend), backend.dataset)
        fit.set_layout(layout)
