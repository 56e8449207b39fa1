"""Choosing the parts of each date column that become features, and having the shards add them to the pages.

The choice is made on a sample of the rows that are learnt from, which is the same on any runner.
"""

from collections.abc import Collection, Mapping

import numpy as np

from dboost.model.calendar_parts import NO_CLOCK
from dboost.model.encodings import CalendarPart
from dboost.model.ensemble import Ensemble
from dboost.model.zones import Zone
from dboost.training.calendar_features.cycles import CYCLES
from dboost.training.calendar_features.requests import AddParts, DatedRows, SampleDatedRows
from dboost.training.calendar_features.screening import DateScreening
from dboost.training.dataset.sketch import Sketch
from dboost.training.protocol.bin_layout import BinLayout, BinnedFeature
from dboost.training.protocol.requests import Shards

# The sample has a quarter of the rows, within these bounds.
_LEAST_SAMPLED_ROWS, _MOST_SAMPLED_ROWS, _SAMPLED_BYTES = 2**14, 2**17, 2**24
_LEAST_ROWS = 14


def add_calendar_features(
    shards: Shards, layout: BinLayout, sketch: Sketch, zones: Mapping[str, Zone], continued: Ensemble | None
) -> BinLayout:
    """Add the useful parts of these columns, and return the layout that the pages then have.

    The shards must have stored the gradients of round 0. Those no longer show the effects that a `continued` model
    has learnt, so its parts are kept without a test.
    """
    size = min(max(_LEAST_SAMPLED_ROWS, sketch.rows // 4), _MOST_SAMPLED_ROWS)
    size = min(size, _SAMPLED_BYTES // (len(layout) + 4 * len(zones)))
    sample = DatedRows.in_order(shards.ask(SampleDatedRows(list(zones), size / sketch.rows)))
    earlier = [x for x in continued.encodings if isinstance(x, CalendarPart)] if continued else []
    features = []
    for index, (column, zone) in enumerate(zones.items()):
        known = {encoding.part for encoding in earlier if encoding.columns == (column,)}
        features += [
            BinnedFeature(CalendarPart((column,), part, zone), CYCLES[part].thresholds(sketch.max_bins))
            for part in _choose_parts(layout, column, sample, index, known)
        ]
    if not features:
        return layout
    shards.ask(AddParts(layout := BinLayout([*layout.features, *features])))
    return layout


def _choose_parts(
    layout: BinLayout, column: str, sample: DatedRows, index: int, known: Collection[str]
) -> list[str]:
    """Return the `known` parts of the sample's date column at `index`, and the others that help some signal."""
    clocks, chosen = sample.clocks[index], set(known)
    rows = np.argsort(clocks, kind="stable")[np.count_nonzero(clocks == NO_CLOCK) :]
    bins = sample.bins.take(rows, axis=1)
    for signal in sample.signals.take(rows, axis=-1):
        if np.count_nonzero(signal[1] > 0) >= _LEAST_ROWS:
            screening = DateScreening(layout, column, clocks[rows], bins, signal)
            chosen.update(screening.useful_parts(CYCLES.keys() - chosen))
    return [part for part in CYCLES if part in chosen]
