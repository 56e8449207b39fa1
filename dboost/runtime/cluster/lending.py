"""Letting workers read a table that only the caller has, such as a large frame.

The table stays where it is. A worker asks for one batch at a time, so it needs no room for its whole share, and a
worker that takes over a lost one's rows simply asks for them. A client has no port of its own, so the caller's
threads collect the questions from the scheduler, which passes each answer on and keeps none.
"""

import asyncio
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from itertools import count
from typing import Any
from weakref import WeakValueDictionary

import pyarrow as pa

from dboost.runtime.cluster.spool_files import local_worker
from dboost.runtime.cluster.transport import Packed, call, open_reply, pack, pack_failure, pack_result, unpack
from dboost.storage.sources.core.batches import Batches, batch_bytes, deserialise, serialise, stored_bytes
from dboost.storage.sources.core.flat_schema import FieldPath, FlatSchema, LeafColumn
from dboost.storage.sources.core.pieces import Part, Piece
from dboost.storage.sources.core.piecewise import PiecewiseSource
from dboost.training.protocol.resources import JobEndedError
from dboost.training.protocol.source import ReadLimits, Source

_ANSWER_BYTES = 8 * 2**20
_LENT: WeakValueDictionary[str, Source] = WeakValueDictionary()
"""The tables that this process lends, by key."""


@dataclass(frozen=True, eq=False)
class LentPiece(Piece):
    """The flat columns of a table in the caller's process."""

    name: str
    key: str
    job: str

    @property
    def address(self) -> str:
        """As with any remote source, a worker that has room holds the batches, and so fetches them only once."""
        return f"caller://{self.key}"

    def read(self, paths: Sequence[FieldPath], start: int, stop: int, limits: ReadLimits) -> Batches:
        names = [path[0] for path in paths]
        if (source := _LENT.get(self.key)) is not None:
            yield from source.slice(start, stop).read(names, limits)
            return
        answer = self._ask(names, start, stop, limits)
        try:
            while start < stop:
                batch = deserialise(open_reply(answer.result()))
                if (start := start + batch.num_rows) < stop:
                    answer = self._ask(names, start, stop, limits)  # It travels while this batch is in use.
                yield batch
        finally:
            answer.cancel()

    def _ask(self, names: Sequence[str], start: int, stop: int, limits: ReadLimits) -> Future[Packed]:
        worker: Any = local_worker(self.name)
        question = pack((self.key, names, start, stop, replace(limits, scratch=None)))
        asking = call(worker.scheduler, "borrow", pack((question,)), self.job)
        return asyncio.run_coroutine_threadsafe(asking, worker.loop.asyncio_loop)


def lend(source: Source, key: str, job: str) -> Source:
    """Return a stand-in that pickles without its rows. It can be read as long as the caller holds `source`."""
    _LENT[key] = source
    layout = FlatSchema.of((LeafColumn(column, (column.name,)) for column in source.columns), source.name)
    return PiecewiseSource.of(source.name, [Part(LentPiece(source.name, key, job), layout, 0, source.rows)])


def answer_to(question: Packed) -> Packed:
    """Return the first batch of the rows that a worker asks for, or the error that reading it gives."""
    try:
        key, names, start, stop, limits = unpack(question)
        if (source := _LENT.get(key)) is None:
            raise JobEndedError
        # A reader gives a batch a tenth of its memory.
        limits = replace(limits, memory=min(limits.memory, 10 * _ANSWER_BYTES))
        batch = next(source.slice(start, min(stop, start + limits.batch_rows)).read(names, limits))
        return pack_result(serialise(_with_own_dictionaries(_cut_to_size(batch, batch_bytes(limits)))))
    except Exception as error:
        return pack_failure(error)


def _with_own_dictionaries(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Drop the unused entries of dictionaries that are longer than the batch, or each batch would carry them."""
    for index, field in enumerate(batch.schema):
        if pa.types.is_dictionary(field.type) and len(batch[index].dictionary) > len(batch):
            batch = batch.set_column(index, field.name, batch[index].dictionary_decode().dictionary_encode())
    return batch


def _cut_to_size(batch: pa.RecordBatch, most_bytes: int) -> pa.RecordBatch:
    """Shorten a batch that is far too large. Readers can only guess how long text is."""
    size = stored_bytes(batch)
    return batch if size <= 2 * most_bytes else batch.slice(0, max(1, len(batch) * most_bytes // size))


class Questions:
    """The questions of one job's workers, while they wait on the scheduler for the caller's answers."""

    def __init__(self) -> None:
        self._tickets = count()
        self._unseen = asyncio.Queue[tuple[int, Packed] | None]()
        self._unanswered: dict[int, asyncio.Future[Packed]] = {}

    async def ask(self, question: Packed) -> Packed:
        ticket = next(self._tickets)
        answer = self._unanswered[ticket] = asyncio.Future[Packed]()
        self._unseen.put_nowait((ticket, question))
        return await answer

    def answer(self, ticket: int, answer: Packed) -> None:
        if not (waiting := self._unanswered.pop(ticket)).cancelled():
            waiting.set_result(answer)

    async def next(self) -> tuple[int, Packed] | None:
        """Wait for a question and its ticket. None means that the job has ended."""
        if (question := await self._unseen.get()) is None:
            self._unseen.put_nowait(None)  # The caller's other threads are waiting too.
        return question

    def close(self) -> None:
        self._unseen.put_nowait(None)
        for ticket in list(self._unanswered):
            self.answer(ticket, pack_failure(JobEndedError()))
