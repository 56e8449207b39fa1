"""Spooling on threads of this process."""

import tempfile
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import cycle
from typing import Any

from dboost.params import RuntimeParams
from dboost.runtime.cores import core_count
from dboost.runtime.memory import machine_limit, stream_memory
from dboost.runtime.spooling.streams import Producer, Spooled, Stream
from dboost.storage.sources import formats
from dboost.storage.sources.core.batches import Batches
from dboost.storage.sources.core.piecewise import PiecewiseSource
from dboost.storage.sources.memory.spool_files import KeptRows, keep_rows, write_spool
from dboost.training.protocol.source import Source


def spool_locally(runtime: RuntimeParams, streams: Sequence[Stream], cleanup: ExitStack) -> list[Spooled]:
    from dask import threaded  # A server that only scores rows never imports Dask.
    from dask.base import compute
    from dask.delayed import delayed

    folders, owner = cycle(_folders(runtime)), uuid.uuid4().hex

    def write(produce: Producer, argument: Any, folder: str) -> Spooled:
        description, batches = produce(argument)
        file = write_spool(batches, folder, owner)
        cleanup.callback(file.remove)
        return Spooled(description, file.rows, file)

    task = delayed(write, name="dboost-spool", pure=False)
    tasks = [task(stream.produce, stream.argument, next(folders)) for stream in streams]
    # Leaving the pool waits for its tasks, so that after an error no file appears behind the cleanup.
    with ThreadPoolExecutor(runtime.n_threads or core_count()) as pool:
        return list(compute(*tasks, scheduler=threaded.get, pool=pool))


def spool_object(data: object, runtime: RuntimeParams, cleanup: ExitStack) -> Source | None:
    """Spool a query or an Arrow stream, on this thread because it may be tied to it. Other data gives None."""
    known = next((known for known in formats.STREAMS if known.recognises(data)), None)
    if known is None or any(in_memory.recognises(data) for in_memory in formats.OBJECTS):
        return None
    most_held = stream_memory(runtime.memory_limit or machine_limit())

    def keep(batches: Batches) -> KeptRows:
        kept = keep_rows(batches, most_held, _folders(runtime)[0], uuid.uuid4().hex)
        cleanup.callback(kept.remove)
        return kept

    return PiecewiseSource.of(known.name, [known.open(data, keep)])


def _folders(runtime: RuntimeParams) -> Sequence[str]:
    return runtime.cache_dir or [tempfile.gettempdir()]
