"""Calling methods in other processes over Dask's own connections. It knows nothing of which workers are alive.

Arguments and results are pickled here and not by Dask, so a value that cannot be unpickled is an error for its
job and never a broken connection.
"""

import asyncio
import copyreg
import inspect
import io
import pickle
import traceback
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import cloudpickle
import numpy as np

from dboost.errors import ClusterError, DBoostError
from dboost.kernels.jit import Array
from dboost.runtime.cluster.dask_internals import Peer, add_handler, send, unwrap, wrap

OPERATION = "dboost_call"
_SMALL_BYTES = 2**15
_CHECK_SECONDS = 0.1

Packed = tuple[Any, ...]


def pack(value: Any) -> Packed:
    """Pickle a value. Large arrays stay outside the pickle, so they are not copied."""
    # Plain pickle is several times faster, but it only names classes and functions, which the peer must import.
    if not cloudpickle.list_registry_pickle_by_value():
        with suppress(Exception):
            if b"__main__" not in (packed := _pack_with(_dumps, value))[0]:
                return packed
    return _pack_with(cloudpickle.dumps, value)


def _reduce_array(array: Array) -> Any:
    """Name a plain array's type as text. NumPy pickles a whole dtype, which takes several times as long."""
    if array.dtype.kind in "biuf" and array.flags.c_contiguous:
        return np.ndarray, (array.shape, array.dtype.str, pickle.PickleBuffer(array.data))
    return array.__reduce_ex__(5)


def _dumps(value: Any, protocol: int, buffer_callback: Callable[[pickle.PickleBuffer], bool]) -> bytes:
    pickler = pickle.Pickler(file := io.BytesIO(), protocol, buffer_callback=buffer_callback)
    pickler.dispatch_table = {**copyreg.dispatch_table, np.ndarray: _reduce_array}
    pickler.dump(value)
    return file.getvalue()


def _pack_with(dumps: Callable[..., bytes], value: Any) -> Packed:
    large: list[Any] = []

    def is_inside(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < _SMALL_BYTES:
            return True
        large.append(np.frombuffer(buffer.raw(), np.uint8))
        return False

    return dumps(value, 5, buffer_callback=is_inside), *large


def unpack(packed: Packed) -> Any:
    return pickle.loads(packed[0], buffers=packed[1:])


def _wrapped(packed: Packed) -> Any:
    """Plain bytes are the cheapest thing for Dask to send."""
    return packed if len(packed) == 1 and len(packed[0]) < 2**20 else wrap(packed)


def pack_result(result: Any) -> Packed:
    return pack((result, None))


def pack_failure(error: BaseException) -> Packed:
    if not isinstance(error, DBoostError):
        error.add_note("Raised in the cluster:\n" + "".join(traceback.format_exception(error)))
    try:
        unpack(packed := pack((None, error)))
    except Exception:
        return pack((None, ClusterError(f"{type(error).__name__}: {error}")))
    return packed


def open_reply(reply: Packed) -> Any:
    """Return the result that was packed, or raise the failure."""
    result, error = unpack(reply)
    if error is not None:
        raise error
    return result


def serve(server: Any, service: object) -> None:
    """Let `call` reach the coroutine methods of `service` through a scheduler or a worker."""

    async def handle(method: str, arguments: Any, target: tuple[str, ...]) -> dict[str, Any]:
        try:
            result = await getattr(service, method)(*target, *unpack(unwrap(arguments)))
            return {"reply": _wrapped(pack_result(result))}
        except Exception as error:
            return {"reply": _wrapped(pack_failure(error))}

    add_handler(server, OPERATION, handle)


class PeerGoneError(ClusterError):
    """The connection failed, as opposed to the method that was called."""


async def call(peer: Peer, method: str, arguments: Packed, *target: str) -> Any:
    """Call `method(*target, *arguments)`. The target is a job's or a member's id, which is not packed."""
    try:
        reply = await send(peer, OPERATION, method=method, arguments=_wrapped(arguments), target=target)
    except OSError as error:
        raise PeerGoneError(f"The connection to {peer.address} was lost.") from error
    if reply is None:
        raise ClusterError(f"{peer.address} does not have dboost's plugin.")
    return open_reply(unwrap(reply["reply"]))


async def wait_while(is_alive: Callable[[], bool | Awaitable[bool]], work: Awaitable[Any]) -> Any:
    """Await a call until `is_alive` turns false. Dask would keep dialling a dead peer, or wait on a frozen one."""
    reply = asyncio.ensure_future(work)
    try:
        while not (await asyncio.wait([reply], timeout=_CHECK_SECONDS))[0]:
            if not (await alive if inspect.isawaitable(alive := is_alive()) else alive):
                raise PeerGoneError("The connection was lost.")
        return reply.result()
    finally:
        # Nobody awaits an abandoned call, so asyncio would print its error.
        reply.add_done_callback(lambda done: done.cancelled() or done.exception())
        reply.cancel()
