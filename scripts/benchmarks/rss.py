"""Peak resident memory, in bytes."""

import threading
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil

SAMPLE_SECONDS = 0.05


def high_water_mark(pid: int) -> int:
    """Return the exact peak of one process, as Linux records it."""
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(fields["VmHWM"].split()[0]) * 1024


class TreePeak:
    """Samples the summed RSS of this process and the descendants that it has now, inside a `with` block."""

    def __init__(self) -> None:
        self.bytes = 0
        self._processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        self._finished = threading.Event()
        self._thread = threading.Thread(target=self._watch)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._finished.set()
        self._thread.join()
        self._sample()

    def _watch(self) -> None:
        while not self._finished.wait(SAMPLE_SECONDS):
            self._sample()

    def _sample(self) -> None:
        total = 0
        for process in self._processes:
            with suppress(psutil.NoSuchProcess):
                total += process.memory_info().rss
        self.bytes = max(self.bytes, total)
