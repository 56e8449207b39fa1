"""Spooling on threads of this process."""

import tempfile
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import cycle
from typing import Any

from dask import threaded
from dask.base import compute
from dask.delayed import delayed
from dask.system import cpu_count

from dboost.params import RuntimeParams
from dboost.runtime.spooling.streams import Producer, Spooled, Stream
from dboost.storage.sources.memory.spool_files import write_spool


def spool_locally(runtime: RuntimeParams, streams: Sequence[Stream], cleanup: ExitStack) -> list[Spooled]:
    folders, owner = cycle(runtime.cache_dir or [tempfile.gettempdir()]), uuid.uuid4().hex

    def write(produce: Producer, argument: Any, folder: str) -> Spooled:
        description, batches = produce(argument)
        file = write_spool(batches, folder, owner)
        cleanup.callback(file.remove)
        return Spooled(description, file.rows, file)

    task = delayed(write, name="dboost-spool", pure=False)
    tasks = [task(stream.produce, stream.argument, next(folders)) for stream in streams]
    # Leaving the pool waits for its tasks, so that after an error no file appears behind the cleanup.
    with ThreadPoolExecutor(runtime.n_threads or cpu_count()) as pool:
        return list(compute(*tasks, scheduler=threaded.get, pool=pool))
