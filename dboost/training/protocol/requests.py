"""What a request is, and the journal from which any rows can be rebuilt.

Training is a conversation. A small request goes to every shard, and `dboost.learning.merging.merge` merges their
replies in any order. A shard's state follows from its rows and the requests so far, so a worker takes over rows
by answering the journal's requests on them. Each kind of request therefore says how it is replayed.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Protocol, TypeVar

Reply = TypeVar("Reply")
ReplayRule = Callable[["Journal", Any], None]
"""Changes the journal once every shard has answered a request, so that a replay has that request's effect."""


class Request(ABC, Generic[Reply]):
    """A subclass must name its rule, as in ``class Count(Request[int], replay=not_replayed)``.

    With ``premerge=True``, workers merge their replies among themselves before they send them to the reducer.
    """

    replay: ClassVar[ReplayRule]
    premerge: ClassVar[bool]

    def __init_subclass__(cls, *, replay: ReplayRule, premerge: bool = False) -> None:
        super().__init_subclass__()
        cls.replay, cls.premerge = replay, premerge

    @abstractmethod
    def answer(self, shard: Any) -> Reply | None:
        """Runs on a worker, with its `Shard`. Returns None if that has no rows that the request is about."""


class Shards(Protocol):
    def ask(self, request: Request[Reply]) -> Reply:
        """Send the request to every shard, and merge the replies."""

    def joins(self) -> int:
        """Count the shards that have joined the job so far. A new one may have less memory than the others."""


@dataclass
class Journal:
    """The requests that bring rows from their source to the state that all other rows are in."""

    setup: list[Request[Any]] = field(default_factory=list)
    """The requests that make a process ready for the job."""
    pages: dict[str, Request[Any]] = field(default_factory=dict)
    """The request that writes each dataset's pages."""
    fit: list[Request[Any]] = field(default_factory=list)
    """The requests that begin the fit, change its features and add its finished rounds."""
    round: list[Request[Any]] = field(default_factory=list)
    """The requests of the round that is being grown."""

    @property
    def requests(self) -> list[Request[Any]]:
        return [*self.setup, *self.pages.values(), *self.fit, *self.round]

    def record(self, request: Request[Any]) -> None:
        type(request).replay(self, request)


def not_replayed(journal: Journal, request: Request[Any]) -> None:
    """The rule for a request that changes nothing in a shard."""


def replayed_with_fit(journal: Journal, request: Request[Any]) -> None:
    """The rule for a request whose effect lasts until the fit ends."""
    journal.fit.append(request)
