"""Which worker has which rows, and how every row answers every request whatever happens to the workers.

Rows that no worker has are *orphans*: all of them at first, and later those of a lost worker or those that
make room for a new one. A worker adopts orphans by replaying the journal on them, so the reducer never learns
that anything happened.
"""

import asyncio
from collections import defaultdict
from collections.abc import Coroutine, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate, count, pairwise
from typing import Any, TypeVar, cast

from dboost.errors import ClusterError
from dboost.learning.merging import merge
from dboost.runtime.cluster import wire
from dboost.runtime.cluster.membership import Call, Member, Membership
from dboost.runtime.cluster.relay import FAN_IN, branches
from dboost.training.protocol.partition import Partition, cut
from dboost.training.protocol.requests import Journal, Request
from dboost.training.worker.requests import DropDataset, FinishRound

Result = TypeVar("Result")

_TOLERANCE = 0.05  # Of an even share. A smaller surplus is not worth moving.
_MOST_DEATHS = 4
_SUSPECT_DEATHS, _SUSPECT_PARTS = 2, 16  # Such rows are rebuilt a part at a time, to find the one at fault.


@dataclass(frozen=True)
class RowRange:
    dataset: str
    span: range
    deaths: int = 0
    """How many workers in a row were lost while they worked on these."""


class Coordinator:
    """Runs on the reducer's thread."""

    def __init__(self, membership: Membership, loop: asyncio.AbstractEventLoop) -> None:
        self._membership, self._loop = membership, loop
        self._journal = Journal()
        self._datasets: dict[str, Partition] = {}
        self._held: dict[Member, list[RowRange]] = {}
        self._orphans: list[RowRange] = []
        self._steps = count()
        self._balanced: set[Member] = set()

    def place(self, share: Partition) -> None:
        self._datasets[share.dataset] = share
        self._orphans.append(RowRange(share.dataset, share.span))

    def ask(self, request: Request[Result]) -> Result:
        if isinstance(request, DropDataset):
            self._forget(request.dataset)
        try:
            replies = self._gather(request)
        except BaseException:
            # Shards may now differ in what they have done, so the next request starts from the journal.
            self._wait(self._membership.dismiss_all())
            self._held, self._orphans = (
                {},
                [RowRange(name, share.span) for name, share in self._datasets.items()],
            )
            raise
        self._journal.record(request)
        return cast(Result, reduce(merge, replies, None))

    def _wait(self, work: Coroutine[Any, Any, Result]) -> Result:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def _forget(self, dataset: str) -> None:
        self._datasets.pop(dataset, None)
        for rows in (self._orphans, *self._held.values()):
            rows[:] = [some for some in rows if some.dataset != dataset]

    def _gather(self, request: Request[Any]) -> list[Any]:
        self._bury()
        if isinstance(request, FinishRound) and not self._balanced.issuperset(self._membership.members):
            self._make_room()
        replies = self._ask_holders(request)
        # A worker that is lost after it has answered is buried at the next request, so no row counts twice.
        while self._orphans and not isinstance(request, DropDataset):
            replies += self._adopt(request)
        return replies

    def _ask_holders(self, request: Request[Any]) -> list[Any]:
        """The rows of a member that does not answer become orphans."""
        asked = [member for member, rows in self._held.items() if rows or isinstance(request, DropDataset)]
        if len(asked) > FAN_IN and request.premerge:
            step, parcel = next(self._steps), wire.pack(request)
            if (merged := self._relay(asked, step, parcel)) is not None:
                return merged
            call = "relay", wire.pack((step, parcel, ()))
        else:
            call = "answer", wire.pack((request,))
        replies = []
        for member, answers in zip(asked, self._exchange({member: [call] for member in asked}), strict=True):
            replies += answers
            if not answers:
                self._orphans += [replace(rows, deaths=1) for rows in self._held.pop(member)]
        return replies

    def _relay(self, members: Sequence[Member], step: int, request: wire.Parcel) -> list[Any] | None:
        """If this fails, each member is asked for its own reply to the same step."""
        by_ticket = {member.ticket: member for member in members}
        leaders = branches(sorted((member.address, member.ticket) for member in members))
        calls = {by_ticket[x.ticket]: ("relay", wire.pack((step, request, x.followers))) for x in leaders}
        return self._wait(self._membership.relay(members, calls))

    def _exchange(self, calls: dict[Member, list[Call]]) -> list[list[Any]]:
        return self._wait(self._membership.exchange(calls)) if calls else []

    def _bury(self) -> None:
        for member in [member for member in self._held if member.lost]:
            self._orphans += self._held.pop(member)

    def _surplus(self, members: Sequence[Member], dataset: str) -> list[int]:
        """How much more than its due each member has. The due follows its threads."""
        size, threads = len(self._datasets[dataset].span), [member.threads for member in members]
        dues = [
            stop - start
            for start, stop in pairwise(size * x // sum(threads) for x in accumulate([0, *threads]))
        ]
        loads = [
            sum(len(rows.span) for rows in self._held.get(member, []) if rows.dataset == dataset)
            for member in members
        ]
        return [load - due for load, due in zip(loads, dues, strict=True)]

    def _make_room(self) -> None:
        """Have workers give up what is now more than their due."""
        members = self._membership.members
        self._balanced = set(members)
        surplus = {name: self._surplus(members, name) for name in self._datasets}
        calls: dict[Member, list[Call]] = {}
        for index, member in enumerate(members):
            excess = {
                name: own[index]
                * (own[index] > 1 + _TOLERANCE * len(self._datasets[name].span) / len(members))
                for name, own in surplus.items()
            }
            if any(excess.values()):
                calls[member] = [("shed", wire.pack((excess,)))]
        for member, answers in zip(calls, self._exchange(calls), strict=True):
            for dataset, spans in (answers[0] if answers else {}).items():
                self._orphans += [RowRange(dataset, span) for span in spans]
                self._held[member] = [
                    _without(rows, spans) if rows.dataset == dataset else rows for rows in self._held[member]
                ]
            self._held[member] = [rows for rows in self._held[member] if rows.span]

    def _adopt(self, request: Request[Any]) -> list[Any]:
        worst = max(self._orphans, key=lambda rows: rows.deaths)
        if worst.deaths >= _MOST_DEATHS:
            raise ClusterError(
                f"{worst.deaths} workers in a row were lost while they worked on {self._describe(worst)}."
            )
        while not (members := self._membership.members):
            remark = (
                f" The last were lost on {self._describe(worst)}." if worst.deaths >= _SUSPECT_DEATHS else ""
            )
            self._wait(self._membership.wait_for_one(remark))
        dealt, journal, replies = self._deal(members), self._journal.requests, []
        calls = {
            member: [("adopt", wire.pack(([self._share(rows)], journal, request))) for rows in own]
            for member, own in dealt.items()
        }
        self._orphans = []
        for (member, own), answers in zip(dealt.items(), self._exchange(calls), strict=True):
            replies += answers
            self._held[member] += [replace(rows, deaths=0) for rows in own[: len(answers)]]
            self._orphans += [
                replace(rows, deaths=rows.deaths + (not index))
                for index, rows in enumerate(own[len(answers) :])
            ]
        return replies

    def _deal(self, members: Sequence[Member]) -> dict[Member, list[RowRange]]:
        """Cut the orphans so that each member gets a part in proportion to what it lacks."""
        dealt = defaultdict[Member, list[RowRange]](list)
        for member in members:
            self._held.setdefault(member, [])
        for dataset in {rows.dataset for rows in self._orphans}:
            orphans = _joined(
                sorted(
                    (rows for rows in self._orphans if rows.dataset == dataset),
                    key=lambda rows: rows.span.start,
                )
            )
            lacks = [max(0, -surplus) for surplus in self._surplus(members, dataset)]
            size = sum(len(rows.span) for rows in orphans)
            bounds = [size * lack // sum(lacks) for lack in accumulate([0, *lacks])]
            for member, (start, stop) in zip(members, pairwise(bounds), strict=True):
                dealt[member] += _portion(orphans, start, stop)
        return dealt

    def _share(self, rows: RowRange) -> Partition:
        return self._datasets[rows.dataset].part(rows.span)

    def _describe(self, rows: RowRange) -> str:
        whole = self._datasets[rows.dataset]
        if whole.queries is not None:
            return f"some queries of {whole.source.name}"
        return f"the rows from {whole.source.locate(rows.span[0])} to {whole.source.locate(rows.span[-1])}"


def _without(rows: RowRange, tails: Sequence[range]) -> RowRange:
    stop = min([rows.span.stop, *(tail.start for tail in tails if tail.start in rows.span)])
    return replace(rows, span=range(rows.span.start, stop))


def _joined(ascending: Sequence[RowRange]) -> list[RowRange]:
    """Neighbours become one, because reading starts faster at few places."""
    joined = [ascending[0]]
    for rows in ascending[1:]:
        if (last := joined[-1]).span.stop == rows.span.start and last.deaths == rows.deaths:
            joined[-1] = replace(last, span=range(last.span.start, rows.span.stop))
        else:
            joined.append(rows)
    return joined


def _portion(orphans: Sequence[RowRange], start: int, stop: int) -> Iterator[RowRange]:
    """The part between these positions, when the orphans are laid end to end."""
    for rows in orphans:
        span = rows.span[max(0, start) : max(0, stop)]
        yield from (
            replace(rows, span=part)
            for part in cut(span, _SUSPECT_PARTS if rows.deaths >= _SUSPECT_DEATHS else 1)
        )
        start, stop = start - len(rows.span), stop - len(rows.span)
