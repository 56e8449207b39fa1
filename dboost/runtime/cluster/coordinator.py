"""Which worker has which rows, and how every row answers every request whatever happens to the workers.

All rows are unassigned at first, and later those of a lost worker and those that make room for a new one. A worker
takes on rows by replaying the journal on them, so the reducer never learns that anything happened.
"""

import asyncio
from collections import defaultdict
from collections.abc import Coroutine, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate, count, pairwise
from typing import Any, cast

from dboost.errors import ClusterError
from dboost.learning.merging import merge
from dboost.runtime.cluster.membership import Call, Member, Membership
from dboost.runtime.cluster.relay import FAN_IN
from dboost.runtime.cluster.shard_channels import ShardChannels
from dboost.runtime.cluster.transport import pack
from dboost.training.protocol.partition import Partition, cut
from dboost.training.protocol.requests import Journal, Request
from dboost.training.protocol.resources import Result
from dboost.training.worker.requests import DropDataset, FinishRound

_TOLERANCE = 0.05  # A surplus below this share of an even partition is not worth moving.
_MOST_DEATHS = 4
# Rows that have killed this many workers are rebuilt in this many parts, to find the part at fault.
_SUSPECT_DEATHS, _SUSPECT_PARTS = 2, 16


@dataclass(frozen=True)
class RowRange:
    dataset: str
    span: range
    deaths: int = 0
    """How many workers in a row were lost while they worked on these rows."""


class Coordinator:
    """Sends each request to the workers that have rows, and merges the replies. It runs on the reducer's thread."""

    def __init__(self, membership: Membership, loop: asyncio.AbstractEventLoop) -> None:
        self._membership, self._loop = membership, loop
        self._channels = ShardChannels(membership, loop)
        self._journal = Journal()
        self._datasets: dict[str, Partition] = {}
        self._held: dict[Member, list[RowRange]] = {}
        self._unassigned: list[RowRange] = []
        self._steps, self._joins = count(), 0
        self._balanced: set[Member] = set()

    def place(self, partition: Partition) -> None:
        self._datasets[partition.dataset] = partition
        self._unassigned.append(RowRange(partition.dataset, partition.span))

    def ask(self, request: Request[Result]) -> Result:
        if isinstance(request, DropDataset):
            self._forget(request.dataset)
        try:
            replies = self._gather(request)
        except BaseException:
            # Shards may now differ in what they have done, so the next request starts from the journal.
            self._wait(self._membership.dismiss_all())
            self._held = {}
            self._unassigned = [RowRange(name, whole.span) for name, whole in self._datasets.items()]
            raise
        self._journal.record(request)
        return cast(Result, reduce(merge, replies, None))

    def joins(self) -> int:
        return self._joins

    def _wait(self, work: Coroutine[Any, Any, Result]) -> Result:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def _forget(self, dataset: str) -> None:
        self._datasets.pop(dataset, None)
        for rows in (self._unassigned, *self._held.values()):
            rows[:] = [some for some in rows if some.dataset != dataset]

    def _gather(self, request: Request[Any]) -> list[Any]:
        self._unassign_lost()
        if isinstance(request, FinishRound) and not self._balanced.issuperset(self._membership.members):
            self._rebalance()
        replies = self._ask_holders(request)
        # A worker that is lost after it has answered keeps its rows until the next request, so no row counts twice.
        while self._unassigned and not isinstance(request, DropDataset):
            replies += self._assign(request)
        return replies

    def _ask_holders(self, request: Request[Any]) -> list[Any]:
        """Ask each member that has rows. The rows of one that does not answer become unassigned."""
        asked = [member for member, rows in self._held.items() if rows or isinstance(request, DropDataset)]
        step = None
        if request.premerge and len(asked) > FAN_IN and self._membership.workers_reach_each_other:
            step = next(self._steps)
            if (merged := self._channels.relay(asked, step, pack(request))) is not None:
                return merged
        if request.premerge:
            each = self._channels.ask_each(asked, step, pack(request))
        else:
            # Such requests can take long, so they go through the event loop, where one error ends the whole wait.
            call = "answer", pack((request,))
            each = self._exchange({member: [call] for member in asked})
        if step is not None and all(each):
            self._membership.note_unreachable()
        replies = []
        for member, answers in zip(asked, each, strict=True):
            replies += answers
            if not answers:
                self._unassigned += [replace(rows, deaths=1) for rows in self._held.pop(member)]
        return replies

    def _exchange(self, calls: dict[Member, list[Call]]) -> list[list[Any]]:
        return self._wait(self._membership.exchange(calls)) if calls else []

    def _unassign_lost(self) -> None:
        for member in [member for member in self._held if member.lost]:
            self._unassigned += self._held.pop(member)

    def _surplus(self, members: Sequence[Member], dataset: str) -> list[int]:
        """Count each member's rows beyond its quota, which is in proportion to its threads."""
        quotas = _split(len(self._datasets[dataset].span), [member.threads for member in members])
        loads = [
            sum(len(rows.span) for rows in self._held.get(member, []) if rows.dataset == dataset)
            for member in members
        ]
        return [load - len(quota) for load, quota in zip(loads, quotas, strict=True)]

    def _rebalance(self) -> None:
        """Take from each worker the rows beyond its quota, so that new workers get them."""
        if not (members := self._membership.members):
            return
        self._balanced = set(members)
        surplus = {name: self._surplus(members, name) for name in self._datasets}
        slack = {name: 1 + _TOLERANCE * len(x.span) / len(members) for name, x in self._datasets.items()}
        calls: dict[Member, list[Call]] = {}
        for index, member in enumerate(members):
            excess = {name: own[index] if own[index] > slack[name] else 0 for name, own in surplus.items()}
            if any(excess.values()):
                calls[member] = [("remove_rows", pack((excess,)))]
        for member, answers in zip(calls, self._exchange(calls), strict=True):
            for dataset, spans in (answers[0] if answers else {}).items():
                self._unassigned += [RowRange(dataset, span) for span in spans]
                self._held[member] = [
                    _without(rows, spans) if rows.dataset == dataset else rows for rows in self._held[member]
                ]
            self._held[member] = [rows for rows in self._held[member] if rows.span]

    def _assign(self, request: Request[Any]) -> list[Any]:
        worst = max(self._unassigned, key=lambda rows: rows.deaths)
        if worst.deaths >= _MOST_DEATHS:
            raise ClusterError(
                f"{worst.deaths} workers in a row were lost while they worked on {self._describe(worst)}."
            )
        while not (members := self._membership.members):
            is_suspect = worst.deaths >= _SUSPECT_DEATHS
            remark = f" The last were lost on {self._describe(worst)}." if is_suspect else ""
            self._wait(self._membership.wait_for_one(remark))
        assigned, journal, replies = self._divide(members), self._journal.requests, []
        calls = {
            member: [("add_rows", pack(([self._partition(rows)], journal, request))) for rows in own]
            for member, own in assigned.items()
        }
        self._unassigned = []
        for (member, own), answers in zip(assigned.items(), self._exchange(calls), strict=True):
            replies += answers
            self._held[member] += [replace(rows, deaths=0) for rows in own[: len(answers)]]
            # A lost worker was working on the first range that it did not answer for, so only that one is blamed.
            self._unassigned += [
                replace(rows, deaths=rows.deaths + (index == 0))
                for index, rows in enumerate(own[len(answers) :])
            ]
        return replies

    def _divide(self, members: Sequence[Member]) -> dict[Member, list[RowRange]]:
        """Divide the unassigned rows among the members, in proportion to what each lacks of its quota."""
        assigned = defaultdict[Member, list[RowRange]](list)
        for member in members:
            self._joins += member not in self._held
            self._held.setdefault(member, [])
        for dataset in {rows.dataset for rows in self._unassigned}:
            unassigned = _joined([rows for rows in self._unassigned if rows.dataset == dataset])
            lacks = [max(0, -surplus) for surplus in self._surplus(members, dataset)]
            size = sum(len(rows.span) for rows in unassigned)
            for member, part in zip(members, _split(size, lacks), strict=True):
                assigned[member] += _portion(unassigned, part.start, part.stop)
        return assigned

    def _partition(self, rows: RowRange) -> Partition:
        return self._datasets[rows.dataset].part(rows.span)

    def _describe(self, rows: RowRange) -> str:
        whole = self._datasets[rows.dataset]
        if whole.group is not None:
            return f"some queries of {whole.source.name}"
        return f"the rows from {whole.source.locate(rows.span[0])} to {whole.source.locate(rows.span[-1])}"


def _split(size: int, weights: Sequence[int]) -> list[range]:
    """Cut `range(size)` in proportion to the weights."""
    bounds = [size * weight // sum(weights) for weight in accumulate([0, *weights])]
    return [range(start, stop) for start, stop in pairwise(bounds)]


def _without(rows: RowRange, tails: Sequence[range]) -> RowRange:
    stop = min([rows.span.stop, *(tail.start for tail in tails if tail.start in rows.span)])
    return replace(rows, span=range(rows.span.start, stop))


def _joined(ranges: Sequence[RowRange]) -> list[RowRange]:
    """Sort the ranges and join adjacent ones, because each range has a cost to start reading."""
    ascending = sorted(ranges, key=lambda rows: rows.span.start)
    joined = [ascending[0]]
    for rows in ascending[1:]:
        if (last := joined[-1]).span.stop == rows.span.start and last.deaths == rows.deaths:
            joined[-1] = replace(last, span=range(last.span.start, rows.span.stop))
        else:
            joined.append(rows)
    return joined


def _portion(unassigned: Sequence[RowRange], start: int, stop: int) -> Iterator[RowRange]:
    """Yield the rows between these positions, counted as if the ranges lay end to end."""
    for rows in unassigned:
        span = rows.span[max(0, start) : max(0, stop)]
        for part in cut(span, _SUSPECT_PARTS if rows.deaths >= _SUSPECT_DEATHS else 1):
            yield replace(rows, span=part)
        start, stop = start - len(rows.span), stop - len(rows.span)
