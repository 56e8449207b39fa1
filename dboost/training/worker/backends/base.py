"""What every page backend provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, Self

import numpy as np
from numpy.typing import DTypeLike

from dboost.kernels.jit import Array
from dboost.kernels.routing import PADDING, RUN, Routing
from dboost.learning.quantisation import Scales
from dboost.learning.scratch import Scratch
from dboost.training.protocol.bin_layout import BinLayout
from dboost.training.protocol.fit_spec import FitSpec
from dboost.training.protocol.messages import (
    AnyHistograms,
    GradientSummary,
    HistogramRequest,
    RoundReply,
    RoundStart,
    RoundUpdate,
)
from dboost.training.protocol.page import Page
from dboost.training.protocol.partition import TRAIN
from dboost.training.protocol.resources import PageArray, Resources, Result
from dboost.training.protocol.source import Source
from dboost.training.worker.row_state import PageState, TrainingState

_FIRST_RUNS = 130  # This is enough for a tree of 64 leaves.

Allocate = Callable[[tuple[int, ...], DTypeLike], PageArray]


class PageBackend(ABC):
    """One dataset's pages on one shard, with their row state.

    Each pass is one call for all the pages, so a backend is free to run it as one kernel, or on a device. Features
    that have no pass of their own reach the rows through `states`, whose arrays may be anywhere until loaded.
    """

    is_dense: ClassVar[bool]
    """Whether a page has a bin for every cell. If not, `write_bins` is given no cells and reads the source."""

    def __init__(self, spec: FitSpec, dataset: str, resources: Resources) -> None:
        self.spec, self.dataset, self.resources, self.store = spec, dataset, resources, resources.new_store()
        self.layout = spec.layout
        self.states: list[PageState] = []
        self.most_runs = _FIRST_RUNS * spec.trees
        """How many runs of rows each training page has room for, unless it has fewer rows than that."""

    def add_page(self, page: Page, is_sample: bool = False) -> PageState:
        """Allocate a page's row state. A sample's weights are final, and none of its rows is held out."""
        spec, allocate, shape = self.spec, self.store.allocate, (self.spec.objective.outputs, page.rows)
        base_margin = None if spec.boosting.is_sequential else allocate("base margin", shape, np.float64)
        state = PageState(page, page.arrays["bins"], allocate("scores", shape, np.float64), base_margin)
        if self.dataset == TRAIN:
            holds_out = spec.holdout is not None and not is_sample
            reweighs = holds_out or (spec.class_weights is not None and not is_sample)
            has_vectors = spec.params.vector_leaves
            state = TrainingState(
                **vars(state),
                grad_hess=allocate("grad_hess", (spec.trees, page.rows, 2), np.float32),
                output_gradients=allocate("output gradients", (*shape, 2), np.float32)
                if has_vectors
                else None,
                order=allocate("order", (spec.trees, page.rows + PADDING), np.uint16),
                runs=allocate("runs", self._runs_shape(page), RUN),
                training_weights=allocate("training weights", shape[1:], np.float64) if reweighs else None,
                is_held_out=allocate("held out", shape[1:], bool) if holds_out else None,
            )
        self.states.append(state := self._adopt(state))
        return state

    def _adopt(self, state: PageState) -> PageState:
        """Return a new page's state as this backend keeps it."""
        return state

    def replace_bins(
        self, state: PageState, layout: BinLayout, cells: Array, source: Source | None, scratch: Scratch
    ) -> None:
        """Give a page new bins for this fit. Pages never change, so the fit stores them in an array of its own."""

        def allocate(shape: tuple[int, ...], dtype: DTypeLike) -> PageArray:
            # The shape follows the bundles, which follow the numbers of bins.
            if shape not in state.own_bins:
                state.own_bins[shape] = self.store.allocate("bins", shape, dtype)
            return state.own_bins[shape]

        state.bins = self.write_bins(layout, cells, source, allocate, scratch)

    def make_room(self, nodes: int) -> None:
        """Let every training page list its rows for a round of this many nodes. Each leaf may have two runs."""
        if (needed := nodes + self.spec.trees + 2) > self.most_runs:
            self.most_runs = 3 * needed
            self.resources.map_reduce(self._grow_runs, self.states)

    def _runs_shape(self, page: Page) -> tuple[int]:
        return (min(self.most_runs, self.spec.trees * page.rows + 2),)

    def _grow_runs(self, state: PageState, scratch: Scratch) -> None:
        if isinstance(state, TrainingState) and state.runs.shape < (shape := self._runs_shape(state.page)):
            runs = np.resize(state.runs.load(scratch), shape)
            state.runs = self.store.allocate("runs", shape, RUN)
            state.runs.save(runs)

    def set_spec(self, spec: FitSpec) -> None:
        """Go on under a spec that has another objective."""
        self.spec = spec

    def absorb(self, other: Self) -> None:
        self.most_runs = min(self.most_runs, other.most_runs)
        self.states += other.states
        self.store.absorb(other.store)

    def close(self) -> None:
        self.store.close()

    # The form of a page's bins

    @classmethod
    @abstractmethod
    def suits(cls, source: Source, layout: BinLayout) -> bool: ...

    @classmethod
    def bytes_beside_cells(cls, source: Source, layout: BinLayout) -> int:
        """Return the bytes that a row's bins take, apart from the cells that `write_bins` is given."""
        return 0

    @staticmethod
    @abstractmethod
    def write_bins(
        layout: BinLayout, cells: Array, source: Source | None, allocate: Allocate, scratch: Scratch
    ) -> PageArray:
        """Store one page's bins, from `cells` of shape (rows, features) or from the source of its rows."""

    @abstractmethod
    def take_rows(self, bins: Array, rows: Array) -> Array: ...

    @abstractmethod
    def join_rows(self, pages: Sequence[Array]) -> Array: ...

    # Passes

    @abstractmethod
    def histogram_capacity(self) -> int:
        """How many histograms one pass can fill within the memory budget."""

    @abstractmethod
    def add_rounds(
        self,
        updates: Sequence[RoundUpdate],
        visit: Callable[[PageState, Array, Array, Scratch], Result] | None = None,
        last: Callable[[Scratch], None] | None = None,
    ) -> Result | None:
        """Add finished rounds to the scores, and merge what ``visit(state, bins, scores, scratch)`` then returns.

        Each thread that visits pages calls `last` at its end.
        """

    @abstractmethod
    def build_histograms(self, routing: Routing, wanted: HistogramRequest | None) -> AnyHistograms | None:
        """Move the training rows down to the leaves of `routing`, and fill the histograms of the wanted nodes."""

    @abstractmethod
    def sum_leaves(self, routing: Routing, leaf_of_node: Array, scales: Scales) -> Array | None:
        """Move the training rows to their leaves, and return the sums that `SumLeaves` describes."""

    @abstractmethod
    def finish_round(self, update: RoundUpdate | None, finished: int, start: RoundStart | None) -> RoundReply:
        """Add round `finished` to the scores, compute the loss and the metrics, and start the next round."""

    @abstractmethod
    def sample_in_place(self, start: RoundStart, certain_size: float) -> GradientSummary | None:
        """Start a round again, with only the rows that are drawn by the size of their stored gradients."""
