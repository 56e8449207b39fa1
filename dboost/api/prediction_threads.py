"""The threads on which a prediction runs in this process."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from dboost.params import RowParams, RuntimeParams, split_keywords
from dboost.runtime.cores import core_count
from dboost.training.protocol.partition import LEAST_PART_ROWS


def thread_limit(options: Mapping[str, Any]) -> int | None:
    """Check these keywords, and return their `n_threads`."""
    count = options.get("n_threads")
    if options.keys() <= {"n_threads"} and (count is None or (type(count) is int and count > 0)):
        return count  # Checking every parameter takes nearly as long as scoring a row.
    runtime: RuntimeParams = split_keywords(options, RuntimeParams, RowParams)[0]
    return runtime.n_threads


def threads_for_rows(rows: int, limit: int | None) -> int:
    return 1 if rows < LEAST_PART_ROWS else min(limit or core_count(), 1 + rows // LEAST_PART_ROWS)


def map_in_threads(work: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    if len(items) < 2:
        return list(map(work, items))
    with ThreadPoolExecutor(len(items)) as threads:
        return list(threads.map(work, items))
