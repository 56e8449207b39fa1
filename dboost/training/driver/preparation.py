"""From sources to pages, which any number of fits can then use."""

import logging
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from dboost.kernels.pages import MOST_PAGE_ROWS
from dboost.learning.objectives.base import Objective
from dboost.learning.vector_leaves import page_rows_for
from dboost.model.encodings import Categories
from dboost.model.ensemble import Target
from dboost.model.values import Family
from dboost.model.vocabulary import Vocabulary
from dboost.model.zones import Zone
from dboost.params import MANY_OUTPUTS, ColumnParams, TreeParams
from dboost.training.cards import open_cards
from dboost.training.dataset.binning import WritePages
from dboost.training.dataset.converters import (
    Bins,
    Clocks,
    CombinedConverter,
    Converter,
    Keys,
    LabelsAndSides,
)
from dboost.training.dataset.query_sort import exchanging_queries
from dboost.training.dataset.schema import Roles
from dboost.training.dataset.sketch import Sketch, TableSummary
from dboost.training.driver.scored_data import ValidationSets, place
from dboost.training.protocol.bin_layout import BinLayout, BinnedFeature
from dboost.training.protocol.narrowing import Narrowing
from dboost.training.protocol.partition import TRAIN, Partition
from dboost.training.protocol.runner import Progress, Runner
from dboost.training.protocol.source import Source
from dboost.training.reducer.reducer import Reducer
from dboost.training.target_encoding.encoder import CategoryColumns
from dboost.training.worker.backends import choose_backend

logger = logging.getLogger("dboost")


class PageForm(NamedTuple):
    """What a fit needs of its pages, beside their bins and labels."""

    needs_queries: bool
    outputs: int
    most_rows: int
    clocks: tuple[tuple[str, Zone], ...] = ()
    """The date columns whose clocks the pages hold for calendar features, with their zones."""

    @classmethod
    def of(cls, objective: Objective, params: TreeParams) -> "PageForm":
        # A few outputs get the same pages with either kind of leaf, so prepared data serves both.
        is_short = params.vector_leaves and objective.outputs >= MANY_OUTPUTS
        rows = page_rows_for(objective.outputs) if is_short else MOST_PAGE_ROWS
        return cls(objective.needs_queries, objective.outputs, min(rows, MOST_PAGE_ROWS))

    def key(self, target: Target) -> object:
        """Return a value that is equal for fits that can use the same pages."""
        return target.classes and target.classes.keys.tobytes(), self._replace(outputs=self.outputs // 4)


class Preparation:
    """Holds the training data on a runner. It is summarised at once, and binned when the objective is known."""

    def __init__(
        self,
        runner: Runner,
        source: Source,
        columns: ColumnParams,
        roles: Roles,
        progress: Progress,
        device: str,
        selection: Mapping[str, Any],
        findings: TableSummary | None = None,
    ) -> None:
        self.runner, self.source, self.columns, self.roles = runner, source, columns, roles
        self.selection = selection
        """The filters and the version that chose the rows, by their names in `Origin`."""
        categorical = {name: name in roles.categorical for name in roles.inputs}
        self.sketch = Sketch(roles.target, categorical, source.rows, columns.max_bins)
        runner.place(Partition(TRAIN, source))
        self._has_cards = device == "cuda"
        if self._has_cards:
            open_cards(runner)
        self.findings = findings or self._summarise(progress)
        self.labels, features, self.cardinalities, self.checksums = self.findings
        self.labels.check(roles.target)
        _warn_of_identifiers(self.cardinalities, source.rows)
        _warn_of_respellings(features)
        self._lay_out(features)
        self._zones: dict[str, Zone] = {}
        self._kept_bins: Converter | None = None
        self._paged_for: object = None
        self._placed_afresh = True
        self.validation = ValidationSets(runner)
        self.named_tables: dict[object, str | None] = {}
        """The category values that the last fit found, which the next one need not read again."""

    def _lay_out(self, features: Sequence[BinnedFeature]) -> None:
        self.layout = BinLayout(features or [_placeholder(next(iter(self.roles.inputs)))])
        binned = {feature.encoding.columns[0] for feature in features}
        self._keyed = tuple(name for name in self.cardinalities if name not in binned)

    def _summarise(self, progress: Progress) -> TableSummary:
        rows = self.source.rows * len(list(self.sketch.summary_specs()))
        with progress.reading("Summarising", rows, self.runner.rows_read):
            return self.runner.run(_choose_bins, self.sketch)

    def category_columns(self, validation: tuple[str, int] | None) -> CategoryColumns:
        inputs, categorical = self.roles.inputs, self.roles.categorical
        return CategoryColumns(
            self.cardinalities,
            self.columns.max_bins,
            has_time=self.columns.time is not None,
            dates=[name for name in inputs if inputs[name] is Family.INSTANT and name not in categorical],
            validation=validation,
        )

    def take_bins_from(self, source: Source, bins: Converter) -> None:
        """Make pages from stored bins. `source` has the training data's columns, and those that `bins` reads."""
        self.source, self._kept_bins, self._placed_afresh = source, bins, False

    def with_clocks(self, form: PageForm, zones: Mapping[str, Zone]) -> PageForm:
        """Add these date columns to a form, and those of earlier fits, whose pages may then serve again."""
        self._zones.update(zones)
        return form._replace(clocks=tuple(self._zones.items()))

    def page_training_data(self, form: PageForm, target: Target, progress: Progress) -> None:
        """Write the training pages, unless the present ones suit these labels and this form."""
        if (wanted := form.key(target)) == self._paged_for:
            return
        if form.needs_queries or not self._placed_afresh:
            place(self.runner, Partition(TRAIN, self.source, target.group if form.needs_queries else None))
        self._paged_for, self._placed_afresh = None, False
        with progress.reading("Binning", self.source.rows, self.runner.rows_read):
            self._write_pages(TRAIN, self.source, form, target)
        self._paged_for = wanted

    def page_validation(
        self, name: str, source: Source, form: PageForm, target: Target, progress: Progress
    ) -> None:
        """Write a summarised validation set's pages, unless those of an earlier fit suit this one."""
        if self.validation.has_pages(name, wanted := (form.key(target), tuple(self.roles.inputs))):
            return
        self.validation.begin_pages(Partition(name, source, target.group if form.needs_queries else None))
        with progress.reading(f"Binning {name}", source.rows, self.runner.rows_read):
            self._write_pages(name, source, form, target)
        self.validation.note_pages(name, wanted)

    def _write_pages(self, dataset: str, source: Source, form: PageForm, target: Target) -> None:
        layout = self.layout
        kept, time = (self._kept_bins, self.columns.time) if dataset == TRAIN else (None, None)
        backend = choose_backend(source, layout, bool(form.needs_queries or self.cardinalities or kept))
        if self._has_cards and not backend.is_dense:
            logger.info("The %s data is a sparse matrix, so it stays on the CPU.", dataset)
        bins = kept or Bins(layout.features if backend.is_dense else ())
        converter = CombinedConverter(
            LabelsAndSides(target, time), Keys(self._keyed), Clocks(dict(form.clocks)), bins
        )
        more_bytes = backend.bytes_beside_cells(source, layout)
        with exchanging_queries(self.runner, converter, dataset) if form.needs_queries else nullcontext():
            self.runner.ask(
                WritePages(dataset, layout, converter, backend, more_bytes, form.outputs, form.most_rows)
            )

    def narrowings(self) -> dict[str, Narrowing]:
        """By dataset, how a fit gets its pages where the stored ones have more features than it uses."""
        return {}


def _choose_bins(reducer: Reducer, sketch: Sketch) -> TableSummary:
    return sketch.choose_bins(reducer, threads=reducer.threads)


def _placeholder(column: str) -> BinnedFeature:
    """A feature that never splits, for a table that has nothing but large categories."""
    return BinnedFeature(Categories((column,), Vocabulary(np.empty(0, np.uint64), ())), np.empty(0))


def _warn_of_identifiers(cardinalities: Mapping[str, int], rows: int) -> None:
    for name, count in cardinalities.items():
        if count > max(100, 0.9 * rows):
            logger.warning("Column %r has another value in nearly every row, so it can teach little.", name)


def _warn_of_respellings(features: Sequence[BinnedFeature]) -> None:
    """Warn of categories that differ only in case or spacing. That may be on purpose, so they are never merged."""
    for encoding in (feature.encoding for feature in features if isinstance(feature.encoding, Categories)):
        seen: dict[str, str] = {}
        for value in (value for value in encoding.vocabulary.values or () if isinstance(value, str)):
            other = seen.setdefault(unicodedata.normalize("NFKC", value).casefold().strip(" ."), value)
            if other != value:
                logger.warning(
                    "Column %r has both %a and %a, which are two categories.", *encoding.columns, other, value
                )
                break
