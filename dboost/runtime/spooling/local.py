"""Spooling on threads of this process."""

import tempfile
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from typing import Any

from dask import threaded
from dask.base import compute
from dask.delayed import delayed
from dask.system import cpu_count

from dboost.params import RuntimeParams
from dboost.runtime.spooling.streams import Producer, Spooled, Stream
from dboost.storage.sources.memory.spool_files import SpoolFile, write_spool


class LocalSpooler:
    def __init__(self, runtime: RuntimeParams) -> None:
        self._runtime, self._id = runtime, uuid.uuid4().hex
        self._files: list[SpoolFile] = []

    def spool(self, streams: Sequence[Stream]) -> list[Spooled]:
        folders = cycle(self._runtime.cache_dir or [tempfile.gettempdir()])
        write = delayed(self._write, name="dboost-spool", pure=False)
        tasks = [write(stream.produce, stream.argument, next(folders)) for stream in streams]
        # Leaving the pool waits for its tasks, so that after an error no file appears behind `close`.
        with ThreadPoolExecutor(self._runtime.n_threads or cpu_count()) as pool:
            return list(compute(*tasks, scheduler=threaded.get, pool=pool))

    def close(self) -> None:
        while self._files:
            self._files.pop().remove()

    def _write(self, produce: Producer, argument: Any, folder: str) -> Spooled:
        description, batches = produce(argument)
        self._files.append(file := write_spool(batches, folder, self._id))
        return Spooled(description, file.rows, file)
