"""What a fit keeps for each page."""

from dataclasses import dataclass, field

import numpy as np

from dboost.kernels.jit import Array
from dboost.kernels.routing import place_at_roots
from dboost.learning.rows import Rows
from dboost.learning.scratch import Scratch
from dboost.training.resources import Slot
from dboost.training.shard import Page


@dataclass(eq=False)
class PageState:
    page: Page
    bins: Slot
    """The page's own, until the fit adds features or chooses bins again."""
    scores: Slot
    origins: Slot | None
    """A forest's scores before any tree, at which all its trees are grown."""
    derived: dict[tuple[str, ...], Slot] = field(default_factory=dict, kw_only=True)
    """The bins of target statistics, by their columns, until they join `bins`."""
    folds: Slot | None = field(default=None, kw_only=True)
    """Of training rows, for target statistics."""

    def expect_scoring(self) -> None:
        for slot in (self.bins, self.scores, self.page.slots["labels"]):
            slot.expect()

    def rows(self, scores: Array, scratch: Scratch) -> Rows:
        page = self.page
        groups = page.load("groups", scratch) if "rows" in page.slots else None
        return Rows(page.slots["labels"].load(scratch), scores, page.weights(scratch), groups)


@dataclass(eq=False)
class TrainingState(PageState):
    pairs: Slot
    places: Slot
    own_weights: Slot | None
    """The page's weights with class weights applied and held-out rows at zero, if that changes any."""
    held: Slot | None

    def expect_routing(self) -> None:
        for slot in (self.bins, self.places, self.pairs):
            slot.expect()

    def weights(self, scratch: Scratch) -> Array:
        return self.page.weights(scratch) if self.own_weights is None else self.own_weights.load(scratch)

    def learning_rows(self, scratch: Scratch) -> Rows:
        """The rows as the next tree sees them."""
        rows = self.rows((self.origins or self.scores).load(scratch), scratch)
        return Rows(rows.labels, rows.scores, self.weights(scratch), rows.groups)

    def restart(self, weights: Array, scratch: Scratch) -> Array:
        """Put every row at the roots. Those of weight zero stay out of histograms."""
        places = self.places.blank(scratch)
        place_at_roots(places, weights)
        self.places.save(places)
        return places


def fill_slot(slot: Slot, values: Array | float, scratch: Scratch) -> None:
    array = slot.blank(scratch)
    np.copyto(array, values)
    slot.save(array)
