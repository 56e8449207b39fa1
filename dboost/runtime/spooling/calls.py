"""Calls between the spooling plugins."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from dboost.runtime.cluster import wire

OPERATION = "dboost_spool"
_CHECK_SECONDS = 0.5


async def call(peer: Any, method: str, *arguments: Any) -> Any:
    return await wire.call(peer, method, wire.pack(arguments), OPERATION)


async def call_worker(
    peer: Any, is_member: Callable[[str], Awaitable[bool]], method: str, *arguments: Any
) -> Any:
    """Give up once the worker has left the cluster: Dask keeps dialling a dead one, and waits on a frozen one."""
    reply = asyncio.ensure_future(call(peer, method, *arguments))
    try:
        while not (await asyncio.wait([reply], timeout=_CHECK_SECONDS))[0]:
            if not await is_member(peer.address):
                raise wire.PeerGoneError(f"The worker {peer.address} has left the cluster.")
        return reply.result()
    finally:
        reply.cancel()
