"""Letting a job's workers call a function that one of them offers, to fetch what that one has computed."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from distributed import Worker
from distributed.utils import sync

from dboost.errors import ClusterError, StorageError
from dboost.kernels.jit import Array
from dboost.runtime.cluster.spool_files import SpoolStore, fetch_from, local_worker
from dboost.runtime.cluster.transport import call, pack
from dboost.training.protocol.resources import Offer

_OFFERED: dict[str, Callable[..., Array]] = {}
"""The functions that this process offers, by key."""


@dataclass(frozen=True)
class _RemoteOffer:
    job: str
    address: str
    key: str

    def __call__(self, *arguments: Any) -> Array | None:
        if self.key in _OFFERED:
            return _answer(None, self.key, *arguments)
        worker, request = local_worker("another worker's rows"), pack((_answer, self.key, *arguments))
        try:
            found: Array | None = sync(worker.loop, fetch_from, worker, self.job, self.address, request)
        except ClusterError:
            return None
        return found


def _answer(_: SpoolStore | None, key: str, *arguments: Any) -> Array | None:
    """Call an offered function. Its files may be damaged, or be closed meanwhile because its worker is leaving."""
    try:
        return _OFFERED[key](*arguments)
    except (KeyError, StorageError, ValueError):
        return None


@contextmanager
def offering(worker: Worker, member_id: str, function: Callable[..., Array]) -> Iterator[Offer]:
    job, key = sync(worker.loop, call, worker.scheduler, "job_of", pack(()), member_id), uuid.uuid4().hex
    _OFFERED[key] = function
    try:
        yield _RemoteOffer(job, worker.address, key)
    finally:
        del _OFFERED[key]
