"""The pass that ends one round and starts the next, on a card."""

import math

import numpy as np

from dboost.cuda import finishing
from dboost.cuda.card import Buffer, Card
from dboost.cuda.finishing import LOSSES, Adding, Finishing, Measuring, Starting, finish_rows
from dboost.cuda.routing import Splits
from dboost.kernels.gradients import GradientRules, Tally
from dboost.learning.merging import ExactSum
from dboost.learning.objectives.base import LossKernel
from dboost.training.protocol.messages import RoundUpdate
from dboost.training.worker.backends.cuda.batches import Batch, CardPages

_BLOCKS_A_PROCESSOR, _MOST_BUFFER_BYTES = 8, 256 * 2**20
_BELOW_THE_MEAN = 34  # The window of exponents begins this many below that of the mean loss.
_NO_START = Starting(0.0, -1, 1.0, 1.0, 0, 0, 0, 0)
_NOTHING = np.empty(0)


class CardFinisher:
    def __init__(self, card: Card) -> None:
        self._card, self._tables, self._tally = card, Buffer(card), Buffer(card)
        self._mean_loss = 1.0

    def begin(
        self,
        pages: CardPages,
        update: RoundUpdate | None,
        from_roots: bool,
        loss: LossKernel | None,
        rules: GradientRules | None,
    ) -> None:
        """Start a pass that adds the update, sums the loss and starts a round. It skips a step that has None."""
        (tally,) = self._tally.reserve(size := 8 * finishing.TALLY_SIZE)
        self._card.stream.zero(tally, size)
        *splits, values, settings, draws = self._tables.put(
            *([*update.routing, update.values] if update else [_NOTHING] * 4),
            np.array(loss[1] if loss else [], np.float64),
            rules.times_by_draw if rules else _NOTHING,
        )
        adding = Adding(Splits(*splits), values if update else 0, from_roots)
        # The limbs' digits must lie clear of those for zeros and for infinite terms.
        exponent = min(max(math.frexp(self._mean_loss)[1] + 1022 - _BELOW_THE_MEAN, 1), 1900)
        measuring = Measuring(
            LOSSES.index(loss[0]) if loss else -1, settings, len(loss[1]) if loss else 0, exponent
        )
        starting = _starting(rules, draws) if rules else _NO_START

        def work(batch: Batch) -> None:
            block_bytes = 8 * (2 * batch.pages.outputs + 1) * finish_rows.threads
            most = min(_BLOCKS_A_PROCESSOR * self._card.processors, max(1, _MOST_BUFFER_BYTES // block_bytes))
            blocks = min(batch.pages.chunks, most)
            (buffers,) = batch.spare.reserve(blocks * block_bytes)
            job = Finishing(batch.pages, adding, measuring, starting, tally, buffers)
            batch.stream.launch(finish_rows, (blocks, 1), job)

        reads = ["scores", *(["node_ids"] if update and not from_roots else [])]
        reads += ["labels", "weights", "row_numbers"] if loss else []
        writes = [*(["scores"] if update else []), *(["grad_hess", "node_ids"] if rules else [])]
        pages.run(work, reads, writes)

    def end(self, rows: int, tally: Tally | None) -> ExactSum:
        """Wait for the pass over this many rows, and return its loss. All that it has found goes to `tally`."""
        found = np.empty(finishing.TALLY_SIZE, np.int64)
        self._card.stream.download(found, self._tally.memory.ptr)
        self._card.stream.wait()
        bounds = finishing.NOISE_SQUARES, finishing.NOISE_HESSIANS, finishing.NOISE_COUNT, finishing.LARGEST
        fields = np.split(found, bounds)
        for own, field in zip(tally or (), fields, strict=False):
            own[:] = field
        loss = ExactSum.of_digits(fields[0])
        self._mean_loss = float(loss) / rows
        return loss


def _starting(rules: GradientRules, draws: int) -> Starting:
    stream, lines = int(rules.stream.view(np.int64)), len(rules.times_by_draw)
    return Starting(
        rules.unit, rules.rounding_seed, *rules.rounding_scales, stream, draws, lines, rules.noise_step
    )
