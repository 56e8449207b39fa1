"""What training would make of a table, found in one pass that keeps none of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dboost.learning.scratch import Scratch
from dboost.learning.sketch import Distinct, DistinctFinder
from dboost.model.values import keys_of
from dboost.params import ColumnParams
from dboost.training.dataset.schema import Schema, feature_names, holds_categories
from dboost.training.protocol.bin_layout import SMALL_CATEGORIES
from dboost.training.protocol.partition import TRAIN, NumberedBatches, Partition
from dboost.training.protocol.requests import Request, not_replayed
from dboost.training.protocol.source import Column, Source
from dboost.training.worker.row_state import STATE_BYTES
from dboost.training.worker.shard import Shard

FEATURE, LEFT_OUT, UNUSABLE = "feature", "left out", "unusable"
_BLOCK_COLUMNS = 256  # Each has a table of distinct keys on every thread.
_SIDE_BYTES, _KEY_BYTES, _CLOCK_BYTES = 8, 8, 4
_STATISTICS = 2  # A category's mean and its count.


@dataclass(frozen=True)
class ColumnReport:
    name: str
    role: str
    """One of "feature", "target", "weight", "offset", "group", "event", "left out" or "unusable"."""
    type: str | None
    categorical: bool
    reason: str | None
    """Why it is left out or unusable. Such a column is not read, so the figures below are None."""
    missing_share: float | None = None
    cardinality: int | None = None
    """The number of distinct values that are not missing. It is exact below 1,024, and else within about 3%."""


class Profile(NamedTuple):
    present: int
    distinct: Distinct


@dataclass(frozen=True)
class ProfileColumns(Request[dict[str, Profile]], replay=not_replayed):
    names: Sequence[str]

    def answer(self, shard: Shard) -> dict[str, Profile] | None:
        return shard.scan(shard.parts_of(TRAIN), self.names, self._profile)

    def _profile(
        self, partition: Partition, batches: NumberedBatches, scratch: Scratch
    ) -> dict[str, Profile]:
        finders = {name: DistinctFinder(np.uint64) for name in self.names}
        present = dict.fromkeys(self.names, 0)
        for _, batch in batches:
            for name, finder in finders.items():
                keys = keys_of(batch[name], scratch.array("keys", (batch.num_rows,), np.uint64))
                present[name] += int(np.count_nonzero(keys))
                finder.add(keys, keys)
        return {name: Profile(present[name], finder.result()) for name, finder in finders.items()}


def describe_columns(source: Source, wanted: ColumnParams) -> list[ColumnReport]:
    """Report each column's role, without reading any row."""
    schema = Schema(source)
    named = {role: getattr(wanted, role) for role in ("group", "offset", "weight")}
    sides = {name: role for role, given in named.items() if given for name in schema.expand([given], role)}
    sides |= dict.fromkeys(schema.targets(wanted.target), "target")
    if wanted.event is not None:
        sides |= dict.fromkeys(schema.expand([wanted.event], "event"), "event")
    roles = dict.fromkeys(feature_names(schema, wanted, set(sides)), FEATURE)
    excluded = schema.expand(wanted.exclude, "excluded column")
    declared = schema.expand(wanted.categorical, "categorical column")

    def describe(column: Column) -> ColumnReport:
        name, reason = column.name, column.unreadable
        if (role := roles.get(name) or sides.get(name)) is None:
            unless_excluded = column.left_out or "it is not among the features"
            reason = "it is excluded" if name in excluded else unless_excluded
        stored = None if column.unreadable else str(getattr(column.type, "value_type", column.type))
        role = LEFT_OUT if role is None else UNUSABLE if reason else role
        return ColumnReport(name, role, stored, name in declared or holds_categories(column.type), reason)

    return [describe(column) for column in source.columns]


def profile_requests(columns: Sequence[ColumnReport]) -> list[ProfileColumns]:
    names = [column.name for column in columns if column.reason is None]
    return [ProfileColumns(names[start:][:_BLOCK_COLUMNS]) for start in range(0, len(names), _BLOCK_COLUMNS)]


def row_bytes(columns: Sequence[ColumnReport], max_bins: int) -> int:
    """Estimate the bytes that the pages and a fit's row state take for each row."""
    features = [column for column in columns if column.role == FEATURE]
    sides = [column for column in columns if column.role != FEATURE and column.reason is None]
    classes = [column.cardinality or 0 for column in sides if column.role == "target" and column.categorical]
    targets = sum(column.role == "target" for column in sides)
    outputs = classes[0] if targets == 1 and classes and classes[0] > 2 else max(1, targets)
    counts = [column.cardinality or 0 for column in features if column.categorical]
    keyed = sum(count >= max_bins for count in counts)
    bins = len(features) - keyed
    if statistics := _STATISTICS * sum(count > SMALL_CATEGORIES for count in counts):
        bins += bins + 2 * statistics  # A fit copies the bins to put the statistics beside them.
    dates = sum(str(x.type).startswith(("date", "timestamp")) and not x.categorical for x in features)
    return (
        bins
        + _KEY_BYTES * keyed
        + _CLOCK_BYTES * dates
        + _SIDE_BYTES * max(1, len(sides))
        + STATE_BYTES * outputs
    )
