"""Calling methods across Dask's own connections. This is the only code that touches its handler tables.

Each plugin adds one handler. Calls and results travel as parcels that Dask cannot fail to unpack, so a value
that cannot be unpickled is an error for its job and never a broken connection.
"""

import pickle
import traceback
from typing import Any

import numpy as np
from distributed.protocol import pickle as dask_pickle
from distributed.protocol.serialize import ToPickle

from dboost.errors import ClusterError, DBoostError

_OPERATION = "dboost_call"

Parcel = tuple[Any, ...]


def pack(value: Any) -> Parcel:
    """Arrays stay outside the pickle, so they are not copied."""
    buffers: list[pickle.PickleBuffer] = []
    header = dask_pickle.dumps(value, buffer_callback=buffers.append, protocol=5)
    return tuple(np.frombuffer(part, np.uint8) for part in (header, *(buffer.raw() for buffer in buffers)))


def unpack(parcel: Parcel) -> Any:
    return pickle.loads(parcel[0], buffers=parcel[1:])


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

    async def handle(method: str, arguments: Any) -> dict[str, Any]:
        try:
            return {"result": ToPickle(pack(await getattr(service, method)(*unpack(_opened(arguments)))))}
        except Exception as error:
            return {"error": ToPickle(_pack_error(error))}

    server.handlers[operation] = handle


class PeerGoneError(ClusterError):
    """The connection failed, as opposed to the method that was called."""


async def call(peer: Any, method: str, arguments: Parcel, operation: str = _OPERATION) -> Any:
    """`peer` is a Dask RPC object, and `arguments` is a packed tuple."""
    try:
        reply = await getattr(peer, operation)(method=method, arguments=ToPickle(arguments))
    except OSError as error:
        raise PeerGoneError(f"The connection to {peer.address} was lost.") from error
    if "error" in reply:
        raise unpack(_opened(reply["error"]))
    return unpack(_opened(reply["result"]))


def _opened(parcel: Any) -> Parcel:
    """Connections within one process hand over the wrapper itself."""
    return tuple(parcel.data if isinstance(parcel, ToPickle) else parcel)
