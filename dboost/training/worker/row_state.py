"""What a fit keeps for each page."""

from dataclasses import dataclass, field

import numpy as np

from dboost.kernels.jit import Array
from dboost.kernels.routing import start_at_roots
from dboost.learning.rows import Rows
from dboost.learning.scratch import Scratch
from dboost.training.protocol.page import Page
from dboost.training.protocol.resources import PageArray


@dataclass(eq=False)
class PageState:
    page: Page
    bins: PageArray
    """The page's own, until the fit adds features or chooses bins again."""
    scores: PageArray
    base_margin: PageArray | None
    """A forest's scores before any tree, at which all its trees are grown."""
    derived: dict[tuple[str, ...], PageArray] = field(default_factory=dict, kw_only=True)
    """The bins of target statistics, by their columns, until they join `bins`."""
    folds: PageArray | None = field(default=None, kw_only=True)
    """Of training rows, for target statistics."""

    def expect_scoring(self) -> None:
        for slot in (self.bins, self.scores, self.page.arrays["labels"]):
            slot.expect()

    def rows(self, scores: Array, scratch: Scratch) -> Rows:
        page = self.page
        groups = page.load("groups", scratch) if "rows" in page.arrays else None
        return Rows(page.arrays["labels"].load(scratch), scores, page.weights(scratch), groups)


@dataclass(eq=False)
class TrainingState(PageState):
    grad_hess: PageArray
    node_ids: PageArray
    own_weights: PageArray | None
    """The page's weights with class weights applied and held-out rows at zero, if that changes any."""
    held: PageArray | None

    def expect_routing(self) -> None:
        for slot in (self.bins, self.node_ids, self.grad_hess):
            slot.expect()

    def weights(self, scratch: Scratch) -> Array:
        return self.page.weights(scratch) if self.own_weights is None else self.own_weights.load(scratch)

    def learning_rows(self, scratch: Scratch) -> Rows:
        """The rows as the next tree sees them."""
        rows = self.rows((self.base_margin or self.scores).load(scratch), scratch)
        return Rows(rows.labels, rows.scores, self.weights(scratch), rows.groups)

    def restart(self, weights: Array, scratch: Scratch) -> Array:
        """Put every row at the roots. Those of weight zero stay out of histograms."""
        node_ids = self.node_ids.blank(scratch)
        start_at_roots(node_ids, weights)
        self.node_ids.save(node_ids)
        return node_ids


def fill_slot(slot: PageArray, values: Array | float, scratch: Scratch) -> None:
    array = slot.blank(scratch)
    np.copyto(array, values)
    slot.save(array)
