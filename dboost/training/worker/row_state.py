"""What a fit keeps for the rows of each page."""

from dataclasses import dataclass, field, replace

import numpy as np

from dboost.kernels.jit import Array
from dboost.kernels.routing import start_at_roots
from dboost.learning.rows import Rows
from dboost.learning.scratch import Scratch
from dboost.training.protocol.page import Page
from dboost.training.protocol.resources import PageArray

STATE_BYTES = 18
"""The bytes that a fit keeps for each row and output: a score, a gradient and hessian, and a node id."""


@dataclass(eq=False)
class PageState:
    page: Page
    bins: PageArray
    """These are the page's own bins until the fit adds features or chooses the bins again."""
    scores: PageArray
    """Shape (outputs, rows): the base margin plus all the trees so far."""
    base_margin: PageArray | None
    """The scores before any tree. They are kept only if every round is grown at them, as in a forest."""
    encoded: dict[tuple[str, ...], PageArray] = field(default_factory=dict, kw_only=True)
    """The bins of new features from target encoding, by their names, until they join `bins`."""
    folds: PageArray | None = field(default=None, kw_only=True)
    """Each training row's fold for target encoding."""

    def prefetch_for_scoring(self) -> None:
        for array in (self.bins, self.scores, self.page.arrays["labels"]):
            array.expect()


@dataclass(eq=False)
class TrainingState(PageState):
    grad_hess: PageArray
    """Float32 of shape (outputs, rows, 2), weighted."""
    node_ids: PageArray
    """Shape (outputs, rows), as `dboost.kernels.routing` describes."""
    training_weights: PageArray | None
    """The page's weights with class weights applied and held-out rows at zero, if that changes any."""
    is_held_out: PageArray | None

    def prefetch_for_routing(self) -> None:
        for array in (self.bins, self.node_ids, self.grad_hess):
            array.expect()

    def weights(self, scratch: Scratch) -> Array:
        return self.training_weights.load(scratch) if self.training_weights else self.page.weights(scratch)

    def training_rows(self, scratch: Scratch) -> Rows:
        """Return the rows with the scores and the training weights that the next tree is fitted to."""
        rows = self.page.with_scores((self.base_margin or self.scores).load(scratch), scratch)
        return replace(rows, weights=self.weights(scratch))

    def move_to_roots(self, weights: Array, scratch: Scratch) -> Array:
        """Put every row in its tree's root, and return the node ids. Rows of weight zero stay out of histograms."""
        start_at_roots(node_ids := self.node_ids.blank(scratch), weights)
        self.node_ids.save(node_ids)
        return node_ids


def overwrite(stored: PageArray, values: Array | float, scratch: Scratch) -> None:
    np.copyto(array := stored.blank(scratch), values)
    stored.save(array)
