"""`where`, `valid_where` and `version`: which rows of its data a call uses."""

import datetime as dt
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from dboost.errors import DataError, ParameterError
from dboost.params import RowParams, ValidRowParams
from dboost.runtime.counting import count_passing
from dboost.runtime.session import Session
from dboost.storage.sources.core.bounds import Scope
from dboost.storage.sources.opening import version_of, within
from dboost.training.protocol.source import Source

if TYPE_CHECKING:
    from dboost.storage.sources.filters.language import Filter


class Selection:
    """A call's filters, parsed. The parser and DuckDB are slow to import, so only a call with a filter does."""

    def __init__(self, parameters: Mapping[str, Any]) -> None:
        rows = RowParams(**RowParams.own_keywords(parameters))
        held = ValidRowParams(**ValidRowParams.own_keywords(parameters))
        self.texts = {"where": rows.where, "valid_where": held.valid_where}
        self.version, self._now = rows.version, dt.datetime.now(dt.UTC)
        self.where, self.valid_where = (self._parse(keyword, text) for keyword, text in self.texts.items())
        self._filters = [x for x in (self.where, self.valid_where) if x is not None]

    def _parse(self, keyword: str, text: str | None) -> "Filter | None":
        if text is None:
            return None
        from dboost.storage.sources.filters.language import Filter

        return Filter.parse(keyword, text, self._now)

    @property
    def now(self) -> str | None:
        """The time that `current_date` and `now()` stand for, if a filter has them."""
        return self._now.isoformat() if any(x.uses_now for x in self._filters) else None

    def open(self, data: Any, open_data: Callable[[Any], Source]) -> "OpenData":
        """Open the right version, and only the files that may hold rows that pass. No row is read yet."""
        source = open_data(within(data, self._scope()) if self._filters or self.version is not None else data)
        if self.where and not source.rows:
            raise DataError(f"No row of {source.name} passes {self.where.title}.")
        if self.version is not None and version_of(source) != self.version:
            raise ParameterError(f"version needs a Delta or Iceberg table, and {source.name} is neither.")
        for own in self._filters:
            own.on(source)
        return OpenData(source, self)

    def _scope(self) -> Scope:
        names = frozenset(name.lower() for own in self._filters for name in own.names)
        if self.where is None:
            return Scope(self.version, names)
        from dboost.storage.sources.filters.verdicts import may_pass

        return Scope(self.version, names, partial(may_pass, self.where))


@dataclass(frozen=True)
class OpenData:
    """Data that has been opened, and whose rows have yet to be filtered. A session's runner does that."""

    source: Source
    selection: Selection

    @property
    def record(self) -> dict[str, Any]:
        """What a model's origin says of the choice of its rows."""
        return {**self.selection.texts, "version": version_of(self.source), "now": self.selection.now}

    def rows(self, session: Session) -> Source:
        """Return the rows that pass `where`, less those that `valid_where` holds out."""
        where, held = self.selection.where, self.selection.valid_where
        if held is not None:
            return self._passing(held.failed().within(where), session, ", so none is left to train on")
        return self.source if where is None else self._passing(where, session)

    def held_out(self, session: Session) -> Source | None:
        """Return the rows that pass both filters, if there is a `valid_where`."""
        where, held = self.selection.where, self.selection.valid_where
        if held is None:
            return None
        return self._passing(held.within(where), session, ", so there is none to validate on")

    def _passing(self, where: "Filter", session: Session, outcome: str = "") -> Source:
        from dboost.storage.sources.filters.stretches import apply_filter

        count = partial(count_passing, session)
        if not self.source.rows or not (passing := apply_filter(self.source, where, count)).rows:
            raise DataError(f"No row of {self.source.name} passes {where.title}{outcome}.")
        return passing


def open_selected(parameters: Mapping[str, Any], session: Session) -> Callable[[Any], Source]:
    """Return a function that opens the rows which these keywords choose. A bad filter is refused at once."""
    selection = Selection(parameters)
    return lambda data: selection.open(data, session.open).rows(session)
