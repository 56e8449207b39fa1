"""Tables of the same rows and different columns, such as features and their labels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from dboost.errors import DataError
from dboost.kernels.sparse import Entries
from dboost.storage.sources.core.batches import Batches, side_by_side
from dboost.training.protocol.source import Column, ReadLimits, Source


@dataclass(frozen=True, eq=False)
class JoinedSource:
    """Sources side by side. Error messages name the first of them."""

    sources: tuple[Source, ...]

    @classmethod
    def of(cls, sources: Sequence[Source]) -> "JoinedSource":
        joined = cls(tuple(sources))
        for other in sources:
            if other.rows != joined.rows:
                raise DataError(
                    f"There are {joined.rows:,} rows in {joined.name}, but {other.rows:,} in {other.name}."
                )
        for name, uses in Counter(column.name for column in joined.columns).items():
            if uses > 1:
                raise DataError(f"There already is a column {name!r} in {joined.name}. Rename it.")
        return joined

    @property
    def name(self) -> str:
        return self.sources[0].name

    @property
    def rows(self) -> int:
        return self.sources[0].rows

    @property
    def columns(self) -> list[Column]:
        return [column for source in self.sources for column in source.columns]

    @property
    def locations(self) -> list[str]:
        return [place for source in self.sources for place in source.locations]

    @property
    def row_groups(self) -> int:
        return min(source.row_groups for source in self.sources)

    def nearest_group_start(self, row: int) -> int:
        return self.sources[0].nearest_group_start(row)

    @property
    def fingerprint(self) -> None:
        """There is no fingerprint, because the extra columns are in memory or spooled."""

    def slice(self, start: int, stop: int) -> "JoinedSource":
        return JoinedSource(tuple(source.slice(start, stop) for source in self.sources))

    def read(self, names: Sequence[str], limits: ReadLimits) -> Batches:
        first, *others = self.sources
        owners = {column.name: source for source in others for column in source.columns}
        wanted: dict[Source, list[str]] = {}
        for name in dict.fromkeys(names):
            wanted.setdefault(owners.get(name, first), []).append(name)
        if not wanted:
            return first.read(names, limits)
        # The others are single columns, too small to need a share of the memory.
        streams = [source.read(own, limits) for source, own in wanted.items()]
        return (batch.select(names) for batch in side_by_side(streams))

    def entries(self, names: Sequence[str]) -> Entries | None:
        return self.sources[0].entries(names)

    def locate(self, row: int) -> str:
        return self.sources[0].locate(row)
