"""The reducer's ends of the channels to the shards."""

import asyncio
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from dboost.runtime.cluster.channel import Channel
from dboost.runtime.cluster.membership import Member, Membership
from dboost.runtime.cluster.relay import Branch, branches
from dboost.runtime.cluster.transport import Packed, PeerGoneError, open_reply, pack


class ShardChannels:
    """Asks the shards from the reducer's thread. The event loop only dials, and wakes it if a member is lost."""

    def __init__(self, membership: Membership, loop: asyncio.AbstractEventLoop) -> None:
        self._membership, self._loop = membership, loop
        self._channels: dict[Member, Channel] = {}
        self._relaying: Sequence[Member] = ()
        self._hanging_up = threading.Lock()
        membership.on_drop = self._hang_up

    def ask_each(self, members: Sequence[Member], step: int | None, request: Packed) -> list[list[Any]]:
        """Return a list for each member, which holds its own reply, or nothing if it is lost."""
        channels, message = self._open(members), pack((step, request, ()))
        for channel in channels.values():
            with suppress(PeerGoneError):  # Receiving fails too.
                channel.send(message)
        return [self._reply_of(x, channels[x]) if x in channels else [] for x in members]

    def relay(self, members: Sequence[Member], step: int, request: Packed) -> list[Any] | None:
        """Have the workers merge their replies. After None, each must be asked for its own reply to the step."""
        by_id = {member.id: member for member in members}
        trees = {by_id[x.member_id]: x for x in branches(sorted((x.address, x.id) for x in members))}
        channels, self._relaying = self._open(list(trees)), members
        try:
            if not any(member.lost for member in members):
                return _ask_leaders(channels, trees, step, request)
        except Exception:  # It is not known which member failed, and replies may be half read.
            self._close(members)
        finally:
            with self._hanging_up:  # A late hang-up must not hit the next request.
                self._relaying = ()
        return None

    def _reply_of(self, member: Member, channel: Channel) -> list[Any]:
        try:
            return [open_reply(channel.receive())]
        except Exception as error:
            asyncio.run_coroutine_threadsafe(self._membership.drop_for(member, error), self._loop).result()
            return []

    def _open(self, members: Sequence[Member]) -> dict[Member, Channel]:
        """Return the channel of each member that is not lost."""

        async def dial(member: Member) -> None:
            with suppress(PeerGoneError):
                self._channels[member] = await self._membership.dial(member)
            if member.lost:
                self._close([member])

        async def dial_all() -> None:
            await asyncio.gather(*(dial(x) for x in members if x not in self._channels and not x.lost))

        if not all(map(self._channels.__contains__, members)):
            asyncio.run_coroutine_threadsafe(dial_all(), self._loop).result()
        return {member: channel for member in members if (channel := self._channels.get(member))}

    def _hang_up(self, lost: Member) -> None:
        """Any leader may be waiting for a member of the merging tree, so the loss of one ends the whole relay."""
        with self._hanging_up:
            self._close(self._relaying if lost in self._relaying else [lost])

    def _close(self, members: Sequence[Member]) -> None:
        for member in members:
            if channel := self._channels.pop(member, None):
                channel.close()


def _ask_leaders(
    channels: Mapping[Member, Channel], trees: Mapping[Member, Branch], step: int, request: Packed
) -> list[Any]:
    for leader, tree in trees.items():
        channels[leader].send(pack((step, request, tree.followers)))
    return [open_reply(channels[leader].receive()) for leader in trees]
