"""Calling methods across Dask's own connections. This is the only code that touches its handler tables.

Each plugin adds one handler. Calls and results travel as parcels that Dask cannot fail to unpack, so a value
that cannot be unpickled is an error for its job and never a broken connection.
"""

import asyncio
import pickle
import traceback
from collections.abc import Callable
from typing import Any

import cloudpickle
import numpy as np
from distributed.protocol import pickle as dask_pickle
from distributed.protocol.serialize import Serialized, ToPickle, deserialize

from dboost.errors import ClusterError, DBoostError

_OPERATION = "dboost_call"
_SMALL_BYTES = 2**15

Parcel = tuple[Any, ...]


def pack(value: Any) -> Parcel:
    """Large arrays stay outside the pickle, so they are not copied."""
    large: list[Any] = []

    def is_inside(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < _SMALL_BYTES:
            return True
        large.append(np.frombuffer(buffer.raw(), np.uint8))
        return False

    return cloudpickle.dumps(value, 5, buffer_callback=is_inside), *large


def unpack(parcel: Parcel) -> Any:
    return pickle.loads(parcel[0], buffers=parcel[1:])


def _wrapped(parcel: Parcel) -> Any:
    """Plain bytes are the cheapest thing for Dask to send."""
    return parcel if len(parcel) == 1 and len(parcel[0]) < 2**20 else ToPickle(parcel)


def _pack_error(error: BaseException) -> Parcel:
    if not isinstance(error, DBoostError):
        error.add_note("Raised in the cluster:\n" + "".join(traceback.format_exception(error)))
    try:
        unpack(parcel := pack(error))
    except Exception:
        return pack(ClusterError(f"{type(error).__name__}: {error}"))
    return parcel


def serve(server: Any, service: object, operation: str = _OPERATION) -> None:
    """Let `call` reach the coroutine methods of `service` through a scheduler or a worker."""

    async def handle(method: str, arguments: Any, ticket: str | None = None) -> dict[str, Any]:
        try:
            named = () if ticket is None else (ticket,)
            return {
                "result": _wrapped(pack(await getattr(service, method)(*named, *unpack(_opened(arguments)))))
            }
        except Exception as error:
            return {"error": _wrapped(_pack_error(error))}

    server.handlers[operation] = handle


class PeerGoneError(ClusterError):
    """The connection failed, as opposed to the method that was called."""


async def call(
    peer: Any, method: str, arguments: Parcel, operation: str = _OPERATION, ticket: str | None = None
) -> Any:
    """`peer` is a Dask RPC object, and `arguments` is a packed tuple, which `ticket` precedes if it is given."""
    reply = await _send(peer, operation, method=method, arguments=_wrapped(arguments), ticket=ticket)
    if reply is None:
        raise ClusterError(f"{peer.address} does not have dboost's plugin.")
    if "error" in reply:
        raise unpack(_opened(reply["error"]))
    return unpack(_opened(reply["result"]))


async def call_while(is_connected: Callable[[], bool], peer: Any, method: str, arguments: Parcel) -> Any:
    """Give up when `is_connected` turns false, because Dask keeps dialling a dead peer."""
    if peer is not None:
        reply = asyncio.ensure_future(call(peer, method, arguments))
        try:
            while is_connected() and not reply.done():
                await asyncio.wait([reply], timeout=0.2)
        finally:  # After Ctrl-C nobody awaits the call, and asyncio would print its error.
            abandoned = reply.cancel()
        if not abandoned:
            return reply.result()
    raise PeerGoneError("The connection was lost.")


async def run_on(worker: Any, function: Callable[..., Any]) -> Any:
    """As `Client.run` does, but from the scheduler and for one worker."""
    reply = await _send(worker, "run", function=dask_pickle.dumps(function))
    if reply["status"] != "OK":
        raise ClusterError(f"The worker {worker.address} cannot load dboost: {reply['exception_text']}")
    result = reply["result"]
    return (
        deserialize(result.header, result.frames)
        if isinstance(result, Serialized)
        else getattr(result, "data", result)
    )


async def _send(peer: Any, operation: str, **message: Any) -> Any:
    try:
        return await getattr(peer, operation)(**message)
    except OSError as error:
        raise PeerGoneError(f"The connection to {peer.address} was lost.") from error


def _opened(parcel: Any) -> Parcel:
    """Connections within one process hand over the wrapper itself."""
    return tuple(parcel.data if isinstance(parcel, ToPickle) else parcel)
