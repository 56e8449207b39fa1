"""Categories that a model meets in new data, but did not meet in training."""

import logging
import threading
from collections import Counter
from collections.abc import Mapping

logger = logging.getLogger("dboost")

_COUNTING = threading.Lock()


def log_unseen(unseen: Mapping[str, int]) -> None:
    for column, count in sorted(unseen.items()):
        logger.warning(
            "The model does not know the category in %d of the values of column %r.", count, column
        )


def add_unseen(totals: Counter[str], unseen: Mapping[str, int]) -> None:
    """Add one call's counts to a model's. Only a column's first are logged, so that a server's log stays short."""
    if unseen:
        with _COUNTING:
            first = {column: count for column, count in unseen.items() if column not in totals}
            totals.update(unseen)
        log_unseen(first)
