"""One job's shard on a worker, and the threads that answer its channels."""

import asyncio
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import reduce
from typing import Any

from distributed import Worker

from dboost.learning.merging import merge
from dboost.runtime.cluster.channel import Channel, dial, give_way_when_woken
from dboost.runtime.cluster.relay import Branch
from dboost.runtime.cluster.transport import (
    Packed,
    PeerGoneError,
    open_reply,
    pack,
    pack_failure,
    pack_result,
    unpack,
    wait_while,
)
from dboost.runtime.workspace import JobResources
from dboost.training.protocol.resources import JobEndedError
from dboost.training.worker.shard import Shard


class HostedShard:
    """A thread holds `turn` while it works on any of the worker's shards, and never while it waits for a peer."""

    def __init__(self, worker: Worker, resources: JobResources, turn: threading.Lock) -> None:
        self.resources, self.shard, self.ended = resources, Shard(resources), threading.Event()
        self._worker, self._turn = worker, turn
        self._channels: set[Channel] = set()
        self._last_step, self._last_reply = -1, Future[Any]()

    def serve(self, channel: Channel) -> None:
        """Answer a channel from the reducer or from a leader on a new thread. Call this on the event loop."""
        arguments = self._adopt(channel), asyncio.get_running_loop()
        threading.Thread(target=self._answer_all, args=arguments, name="dboost-channel", daemon=True).start()

    def end(self) -> None:
        self.resources.end()
        self.ended.set()
        self._close(list(self._channels))

    def _adopt(self, channel: Channel) -> Channel:
        self._channels.add(channel)
        if self.ended.is_set():
            self._close([channel])
        return channel

    def _close(self, channels: Sequence[Channel]) -> None:
        for channel in channels:
            self._channels.discard(channel)
            channel.close()

    def _answer_all(self, caller: Channel, loop: asyncio.AbstractEventLoop) -> None:
        dialled: dict[str, Channel] = {}
        give_way_when_woken()

        def hang_up() -> None:
            self._close(list(dialled.values()))
            dialled.clear()

        def reply_to(message: Packed) -> Packed:
            try:
                step, request, followers = unpack(message)
                for follower in followers:
                    if follower.member_id not in dialled:
                        dialled[follower.member_id] = self._dial(follower, loop)
                    dialled[follower.member_id].send(pack((step, request, follower.followers)))
                own = self._answer(step, request)
                others = [open_reply(dialled[follower.member_id].receive()) for follower in followers]
                # Merging may change every reply but the last. This shard's comes last, as a repeat may need it.
                return pack_result(reduce(merge, [*others, own]))
            except Exception as error:
                hang_up()  # A follower's reply may be unread.
                return pack_failure(error)

        try:
            with suppress(PeerGoneError):
                while True:
                    caller.send(reply_to(caller.receive()))
        finally:
            hang_up()
            self._close([caller])

    def _dial(self, follower: Branch, loop: asyncio.AbstractEventLoop) -> Channel:
        channel = dial(self._worker, follower.address, follower.member_id)
        dialling = wait_while(lambda: not self.ended.is_set(), channel)
        return self._adopt(asyncio.run_coroutine_threadsafe(dialling, loop).result())

    def _answer(self, step: int | None, request: Packed) -> Any:
        """Answer a request. A relayed one has a step number, so that a repeat gets the reply of the first try."""
        with self._turn:
            if self.ended.is_set():
                raise JobEndedError
            if step is None:
                return unpack(request).answer(self.shard)
            if step < self._last_step:
                raise PeerGoneError("The step is over.")
            if step > self._last_step:
                self._last_step, self._last_reply = step, Future()
                try:
                    self._last_reply.set_result(unpack(request).answer(self.shard))
                except BaseException as error:
                    self._last_reply.set_exception(error)
            return self._last_reply.result()
