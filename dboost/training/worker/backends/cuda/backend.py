"""The passes of a fit on a card.

The host keeps the pages and their row state as it does for the CPU, and the card has copies. So whatever has no
kernel for the card, such as a user's objective or the draw of a sample, runs on the host as ever.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from dboost.cuda.finishing import LOSSES
from dboost.errors import CardFullError
from dboost.kernels.jit import Array
from dboost.kernels.routing import Routing
from dboost.learning.merging import ExactSum, merge
from dboost.learning.objectives.base import LossKernel
from dboost.learning.scratch import Scratch
from dboost.training.protocol.fit_spec import FitSpec
from dboost.training.protocol.messages import (
    AnyHistograms,
    GradientSummary,
    HistogramRequest,
    RoundReply,
    RoundStart,
    RoundUpdate,
)
from dboost.training.protocol.partition import TRAIN
from dboost.training.protocol.resources import Resources, Result
from dboost.training.worker.backends.cuda.batches import CardPages
from dboost.training.worker.backends.cuda.filling import CardFiller
from dboost.training.worker.backends.cuda.finishing import CardFinisher
from dboost.training.worker.backends.cuda.mirrors import CardTrainingState, Mirrored
from dboost.training.worker.backends.dense import DenseBackend
from dboost.training.worker.backends.finishing import RoundFinishing, loss_kernel, roots_of
from dboost.training.worker.backends.host import STARTED
from dboost.training.worker.row_state import PageState, TrainingState

# Pages leave this much of the card's free memory, or half of it, to histograms and buffers. Each dataset takes a
# share of the rest.
_RESERVE = 2**30
_TRAINING_SHARE, _OTHER_SHARE = 0.85, 0.25
_LEAST_ROOM = 2**26


class CudaBackend(DenseBackend):
    def __init__(self, spec: FitSpec, dataset: str, resources: Resources) -> None:
        super().__init__(spec, dataset, resources)
        assert resources.card
        self._card = resources.card
        self._filler, self._finisher = CardFiller(self._card), CardFinisher(self._card)
        self._pages: CardPages | None = None
        self._placed: list[object] = []
        self._rows, self._weight = 0, ExactSum()

    def _adopt(self, state: PageState) -> PageState:
        state.scores = Mirrored(state.scores)
        if not isinstance(state, TrainingState):
            return state
        state.grad_hess = Mirrored(state.grad_hess)
        node_ids = Mirrored(self.store.allocate("stored node ids", state.scores.shape, np.uint32))
        return CardTrainingState(**vars(state), stored_node_ids=node_ids)

    def absorb(self, other: Self) -> None:
        other._leave_card()
        super().absorb(other)

    def histogram_capacity(self) -> int:
        capacity = self._filler.capacity(self.layout)
        return capacity if self.resources.has_reducer else min(capacity, super().histogram_capacity())

    def add_rounds(
        self,
        updates: Sequence[RoundUpdate],
        visit: Callable[[PageState, Array, Array, Scratch], Result] | None = None,
        last: Callable[[Scratch], None] | None = None,
    ) -> Result | None:
        """This runs on the host. Only set-aside pages are visited, and they leave the card to their sample."""
        if visit:
            self._leave_card()
        return super().add_rounds(updates, visit, last)

    def build_histograms(self, routing: Routing, wanted: HistogramRequest | None) -> AnyHistograms | None:
        if not self.states:
            return None
        if wanted is None:
            self._filler.move(self._on_card(), routing)
            return None
        histograms = self._filler.fill(self._on_card(), self.layout, routing, wanted)
        if self.resources.has_reducer:
            return histograms
        return self._filler.download(histograms, self.layout, len(wanted.nodes))

    def finish_round(self, update: RoundUpdate | None, finished: int, start: RoundStart | None) -> RoundReply:
        if not self.states:
            return RoundReply()
        start = start if self.dataset == TRAIN else None
        starting = self._starting(replace(start, roots=None)) if start else None
        finishing = RoundFinishing(self.spec, self.dataset, update is not None, finished, starting)
        from_roots = self.dataset != TRAIN or (update is not None and update.depth == 0)
        if self._card_loss and not (starting and starting.needs_host):
            rules, tally = (starting.rules, starting.tally) if starting else (None, None)
            self._finisher.begin(self._on_card(), update, from_roots, self._card_loss, rules)
            histograms = self._fill_roots(start)
            reply = self._measure(finishing, self._finisher.end(self._rows, tally))
        else:
            if update:
                self._finisher.begin(self._on_card(), update, from_roots, None, None)
            reads, writes = ["scores", "row_numbers"], STARTED if start else ()
            reply = self._run(finishing.finish_page, self.states, reads, writes) or RoundReply()
            histograms = self._go_on_from_host(start) if start else None
        if starting is None:
            return reply
        return reply._replace(gradients=starting.summary()._replace(histograms=histograms))

    def sample_in_place(self, start: RoundStart, certain_size: float) -> GradientSummary | None:
        summary = super().sample_in_place(replace(start, roots=None), certain_size)
        return summary and summary._replace(histograms=self._go_on_from_host(start))

    @property
    def _card_loss(self) -> LossKernel | None:
        loss = loss_kernel(self.spec.objective) if self.spec.boosting.is_sequential else None
        return loss if loss and loss[0] in LOSSES else None

    def _measure(self, finishing: RoundFinishing, loss: ExactSum) -> RoundReply:
        """Complete the reply of a pass on the card, with the metrics that the host computes."""
        if self.dataset != TRAIN:
            return finishing.measure_scored(self.states, (loss, self._weight), self.resources)
        if not (self.spec.holdout and finishing.has_update):
            return RoundReply(loss)
        held_out = self.resources.map_reduce(finishing.measure_finished, self.states)
        return merge(RoundReply(loss), held_out or RoundReply())

    def _go_on_from_host(self, start: RoundStart) -> AnyHistograms | None:
        """Take over a round that the host has started."""
        self.resources.map_reduce(CardTrainingState.take_node_ids_from_lists, self.states)  # type: ignore[arg-type]
        return self._fill_roots(start)

    def _fill_roots(self, start: RoundStart | None) -> AnyHistograms | None:
        if start is None or start.roots is None:
            return None
        return self.build_histograms(roots_of(self.spec.objective.outputs), start.roots)

    def _on_card(self) -> CardPages:
        # Every change to the pages, or to their bins, shows in this list.
        described = [self.layout, *[state.bins for state in self.states]]
        if self._pages is None or described != self._placed:
            self._leave_card()
            self._pages, self._placed = self._place(), described
            self._rows = sum(state.page.rows for state in self.states)
            if self.dataset != TRAIN:
                self._weight = self.resources.map_reduce(_weight_of, self.states) or ExactSum()
        return self._pages

    def _place(self) -> CardPages:
        """Another process may take the card's memory first, and then more pages are streamed."""
        free, share = self._card.free_bytes(), _TRAINING_SHARE if self.dataset == TRAIN else _OTHER_SHARE
        room = int(share * (free - min(_RESERVE, free // 2)))
        while room > _LEAST_ROOM:
            try:
                return CardPages(self.resources, self._card, self.states, self.layout, room)
            except CardFullError:
                room //= 2
        return CardPages(self.resources, self._card, self.states, self.layout, room)

    def _leave_card(self) -> None:
        if self._pages:
            self._pages.return_to_host()
        self._pages = None


def _weight_of(state: PageState, scratch: Scratch) -> ExactSum:
    return ExactSum.of(state.page.weights(scratch))
