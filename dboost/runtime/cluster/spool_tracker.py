"""The scheduler's side of spooling: which member has each file, and getting the lost ones written again."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from dboost.errors import ClusterError
from dboost.runtime.cluster.dask_internals import Tasks
from dboost.runtime.cluster.membership import Membership
from dboost.runtime.cluster.spool_files import Receipt
from dboost.runtime.cluster.transport import PeerGoneError, pack

_POLL_SECONDS, _STEER_SECONDS = 0.01, 0.25


class SpoolTracker:
    """A file is known by the key of the Dask task that writes it. Dask reruns the task if its worker dies."""

    def __init__(self, membership: Membership, tasks: Tasks) -> None:
        self._membership, self._tasks = membership, tasks
        self._keys: set[str] = set()
        self._asking = asyncio.Lock()
        membership.spawn(self._steer_tasks())

    async def receipts(self, keys: Sequence[str]) -> dict[str, Receipt]:
        """Return the receipts once every file is written. Until then, return nothing after a short wait."""
        self._keys.update(keys)
        if not self._membership.members:
            await self._membership.wait_for_one()
        for _ in range(round(_STEER_SECONDS / _POLL_SECONDS)):
            if all(map(self._tasks.holders, keys)):
                found = await self._ask_holders(keys)
                if len(found) == len(keys):
                    return {key: receipt for key, (_, receipt) in found.items()}
            await asyncio.sleep(_POLL_SECONDS)
        return {}

    async def find(self, key: str, name: str) -> str:
        """Return the address of a member that has the file. If the file is lost, wait while it is written again."""
        while not (found := await self._ask_holders([key])):
            if reason := self._tasks.failure(key):
                raise ClusterError(f"A worker was lost, and computing {name} again failed: {reason}")
            await self._membership.wait_for_one()
            await asyncio.sleep(5 * _POLL_SECONDS)
        return found[key][0]

    async def _ask_holders(self, keys: Sequence[str]) -> dict[str, tuple[str, Receipt]]:
        # Callers take turns, or a late one would discard the result of a task that has just run again.
        async with self._asking:
            members = {member.address: member for member in self._membership.members}
            held, found = defaultdict[str, list[str]](list), dict[str, tuple[str, Receipt]]()
            for key in keys:
                holders = self._tasks.holders(key)
                usable = (x for x in holders if x in members or x in self._membership.refused)
                held[next(usable, "")].append(key)
            for address in held.keys() - {""}:
                with suppress(PeerGoneError):
                    if member := members.get(address):
                        receipts = await self._membership.call(member, "receipts", pack((held[address],)))
                        found |= {key: (address, receipt) for key, receipt in receipts.items()}
                    # A retiring worker hands its tasks' results to another, but not the files.
                    self._tasks.rerun(x for x in held[address] if x not in found and self._tasks.holders(x))
            return found

    async def _steer_tasks(self) -> None:
        """Keep the tasks away from workers that are frozen or refused, which Dask takes for healthy ones."""
        membership = self._membership
        while not membership.closed:
            await asyncio.sleep(_STEER_SECONDS)
            if not (self._keys and (members := membership.members)):
                continue
            if membership.refused:
                self._tasks.prefer(self._keys, [member.address for member in members])
            for address, silence in membership.frozen.items():
                await self._tasks.move_off(address, self._keys, silence)
                disconnect = "disconnect", pack((address,))
                membership.spawn(membership.exchange({member: [disconnect] for member in members}))
