"""What a fit keeps for the rows of each page."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np

from dboost.kernels.filling import Room
from dboost.kernels.jit import Array
from dboost.kernels.pages import MOST_PAGE_ROWS
from dboost.kernels.routing import SPARE_SHAPE, RowLists, start_at_roots, write_node_ids
from dboost.learning.rows import Rows
from dboost.learning.scratch import Scratch
from dboost.training.protocol.page import Page
from dboost.training.protocol.resources import PageArray

MOST_SLOTS = 4096
"""One pass fills at most this many histograms."""
STATE_BYTES = 18
"""The bytes that a fit keeps for each row and output: a score, a gradient and hessian, and a place in a list."""


@dataclass(eq=False)
class PageState:
    page: Page
    bins: PageArray
    """These are the page's own bins until the fit adds features or chooses the bins again."""
    scores: PageArray
    """Shape (outputs, rows): the base margin plus all the trees so far."""
    base_margin: PageArray | None
    """The scores before any tree. They are kept only if every round is grown at them, as in a forest."""
    own_bins: dict[tuple[int, ...], PageArray] = field(default_factory=dict, kw_only=True)
    """The arrays that the fit has made for new bins, by their shapes."""
    columns: PageArray | None = field(default=None, kw_only=True)
    """A copy of the bins by feature, if there is memory to spare. It makes routing faster."""
    encoded: dict[tuple[str, ...], PageArray] = field(default_factory=dict, kw_only=True)
    """The bins of new features from target encoding, by their names, until they join `bins`."""
    folds: PageArray | None = field(default=None, kw_only=True)
    """Each training row's fold for target encoding."""

    def arrays(self) -> dict[str, PageArray]:
        """The arrays that kernels reach through a page's record, by their names in `dboost.kernels.pages`."""
        arrays = {"bins": self.bins, "scores": self.scores, "labels": self.page.arrays["labels"]}
        optional = {"columns": self.columns, "weights": self.page.arrays.get("weight")}
        return arrays | {name: array for name, array in optional.items() if array}

    def prefetch(self, names: Collection[str]) -> None:
        """Start reading these arrays from disk. A pass that reads the scores also reads the labels."""
        for name, array in self.arrays().items():
            if name in names or (name == "labels" and "scores" in names):
                array.expect()


@dataclass(eq=False)
class TrainingState(PageState):
    grad_hess: PageArray
    """What each of a round's trees splits on, weighted, as float32 of shape (trees, rows, 2)."""
    output_gradients: PageArray | None
    """If the trees split on projections, this has each output's own gradients and hessians, in the same form."""
    order: PageArray
    runs: PageArray
    """With `order`, the rows of each node, as `dboost.kernels.routing.RowLists` describes."""
    training_weights: PageArray | None
    """The page's weights with class weights applied and held-out rows at zero, if that changes any."""
    is_held_out: PageArray | None

    def arrays(self) -> dict[str, PageArray]:
        arrays = super().arrays() | {"grad_hess": self.grad_hess, "order": self.order, "runs": self.runs}
        optional = {"weights": self.training_weights, "row_numbers": self.page.arrays.get("rows")}
        optional["output_gradients"] = self.output_gradients
        return arrays | {name: array for name, array in optional.items() if array}

    def weights(self, scratch: Scratch) -> Array:
        return self.training_weights.load(scratch) if self.training_weights else self.page.weights(scratch)

    def training_rows(self, scratch: Scratch) -> Rows:
        """Return the rows with the scores and the training weights that the next tree is fitted to."""
        rows = self.page.with_scores((self.base_margin or self.scores).load(scratch), scratch)
        return replace(rows, weights=self.weights(scratch))

    def move_to_roots(self, weights: Array, scratch: Scratch) -> None:
        """Put every row in its tree's root. Rows of weight zero stay out of histograms."""
        lists = RowLists(self.order.blank(scratch), self.runs.blank(scratch))
        start_at_roots(lists, self.page.rows, weights, room_of(scratch).spare)
        self.order.save(lists.order)
        self.runs.save(lists.runs)

    def node_ids(self, scratch: Scratch) -> Array:
        """Return the node id of each tree and row."""
        node_ids = scratch.array("node ids", self.grad_hess.shape[:2], np.uint32)
        write_node_ids(RowLists(self.order.load(scratch), self.runs.load(scratch)), node_ids)
        return node_ids


def threads_for(rows: int) -> int:
    """Return how many threads are worth waking for a light pass over this many rows."""
    return max(1, rows // 2**15)


def room_of(scratch: Scratch, words: int = 0) -> Room:
    """Return a thread's room for passes, with at least this many int64 for cells, which are all zero."""
    if scratch.room is None or scratch.room.cells.size < words:
        scratch.room = None  # This frees the smaller cells first.
        scratch.room = Room(
            scratch.thread,
            spare=scratch.array("spare rows", SPARE_SHAPE, np.uint16),
            cells=scratch.array("packed cells", (words,), np.int64),
            rows=np.zeros(2 * MOST_SLOTS, np.int64),
            is_wide=np.zeros(2 * MOST_SLOTS, bool),
            integers=np.empty(2 * 256, np.int64),
            hessians=scratch.array("hessians alone", (MOST_PAGE_ROWS, 2), np.float32),
        )
    return scratch.room


def overwrite(stored: PageArray, values: Array | float, scratch: Scratch) -> None:
    np.copyto(array := stored.blank(scratch), values)
    stored.save(array)
