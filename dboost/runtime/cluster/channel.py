"""A connection between two threads in different processes, for the requests that each round makes.

It begins as an ordinary connection to a worker's own port, so it opens no port, and Dask's TLS applies. If it is a
socket, both ends take it off their event loops, and a message then goes straight from one thread to the other.
"""

import asyncio
import os
import socket
import struct
import sys
import weakref
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError
from contextlib import suppress
from ssl import SSLSocket
from typing import Any, Protocol

import numpy as np
from distributed import Scheduler, Worker

from dboost.runtime.cluster import dask_internals
from dboost.runtime.cluster.dask_internals import Connection
from dboost.runtime.cluster.transport import Packed, PeerGoneError

OPERATION = "dboost_channel"
_HEADER = struct.Struct("<QQ")  # These are the length of the pickle and the number of arrays.


class Channel(Protocol):
    """One thread sends and receives in turn. Both block, and raise `PeerGoneError` once either end has closed."""

    def send(self, message: Packed) -> None: ...

    def receive(self) -> Packed: ...

    def close(self) -> None:
        """Any thread may call this, which wakes the thread that waits on the channel."""


class SocketChannel:
    """A message is a header, the size of each array, the pickle, and then the arrays, which are not copied."""

    def __init__(self, connected: socket.socket) -> None:
        self._socket = connected
        self._flags = 0 if isinstance(connected, SSLSocket) else getattr(socket, "MSG_WAITALL", 0)
        connected.setblocking(True)
        # A reply may wait unread for as long as another worker needs, which Dask's timeout would take for a loss.
        if hasattr(socket, "TCP_USER_TIMEOUT") and connected.family in (socket.AF_INET, socket.AF_INET6):
            connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 0)
        # The descriptor is freed only when no thread can still use it, because its number is then given out again.
        weakref.finalize(self, connected.close)

    def send(self, message: Packed) -> None:
        pickled, *arrays = message
        sizes = struct.pack(f"<{len(arrays)}Q", *map(len, arrays))
        try:
            for part in _HEADER.pack(len(pickled), len(arrays)) + sizes + pickled, *arrays:
                self._socket.sendall(part)
        except OSError as error:
            raise PeerGoneError("The connection was lost.") from error

    def receive(self) -> Packed:
        length, count = _HEADER.unpack(self._read(_HEADER.size))
        start = self._read(8 * count + length)
        return start[8 * count :], *map(self._read, struct.unpack_from(f"<{count}Q", start))

    def close(self) -> None:
        # The method of an `SSLSocket` first turns TLS off, so a thread that is sending could go on in plain text.
        with suppress(OSError):
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)
        if sys.platform == "win32":  # There, a shutdown does not wake a thread that waits for a frozen peer.
            self._socket.close()

    def _read(self, size: int) -> memoryview:
        rest = whole = np.empty(size, np.uint8).data
        try:
            while rest and (count := self._socket.recv_into(rest, 0, self._flags)):
                rest = rest[count:]
        except OSError as error:
            raise PeerGoneError("The connection was lost.") from error
        if rest:
            raise PeerGoneError("The connection was closed.")
        return whole


class LoopChannel:
    """A channel over a transport such as `inproc` or `ws`, whose messages must pass through Dask's event loop."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._loop = connection, asyncio.get_running_loop()
        self.closed = self._loop.create_future()

    def send(self, message: Packed) -> None:
        # Within a process Dask hands over the very arrays, and the receiver may change them.
        self._wait(dask_internals.write(self._connection, tuple(map(bytes, message))))

    def receive(self) -> Packed:
        return tuple(map(bytearray, self._wait(dask_internals.read(self._connection))))

    def close(self) -> None:
        with suppress(RuntimeError):  # The loop has closed already.
            self._loop.call_soon_threadsafe(self._abort)

    def _abort(self) -> None:
        self.closed.cancel()
        self._connection.abort()

    def _wait(self, work: Coroutine[Any, Any, Any]) -> Any:
        async def until_closed() -> Any:
            task = asyncio.ensure_future(work)
            await asyncio.wait([task, self.closed], return_when=asyncio.FIRST_COMPLETED)
            task.cancel()
            return await task

        try:
            return asyncio.run_coroutine_threadsafe(until_closed(), self._loop).result()
        except (OSError, RuntimeError, CancelledError) as error:
            raise PeerGoneError("The connection was lost.") from error


def give_way_when_woken() -> None:
    """Keep this thread from taking the core of the thread that wakes it, which may have more messages to send."""
    if sys.platform == "linux":
        with suppress(OSError):
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


async def dial(server: Scheduler | Worker, address: str, member_id: str) -> Channel:
    """Open a channel to a member's shard."""
    try:
        connection = await dask_internals.connect(server, address, OPERATION, member_id=member_id)
    except OSError as error:
        raise PeerGoneError(f"There is no connection to {address}.") from error
    return _channel_over(connection)


def accept_channels(worker: Worker, on_channel: Callable[[str, Channel], None]) -> None:
    """Call `on_channel` on the worker's event loop whenever a member is dialled."""

    async def accept(connection: Connection, member_id: str) -> None:
        on_channel(member_id, channel := _channel_over(connection))
        if isinstance(channel, LoopChannel):
            await asyncio.wait([channel.closed])

    dask_internals.add_connection_handler(worker, OPERATION, accept)


def _channel_over(connection: Connection) -> Channel:
    detached = dask_internals.detach_socket(connection)
    return LoopChannel(connection) if detached is None else SocketChannel(detached)
