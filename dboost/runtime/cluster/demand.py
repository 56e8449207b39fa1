"""How many workers a fit asks of an adaptive cluster. Dask cannot tell, because a fit's work is not in tasks."""

import math

from dboost.training.reducer.reducer import FitProgress

_MEASURED_SECONDS = 1.0
_SHORTEST_ROUND = 0.005  # Such a round is mostly messages, which more workers do not make faster.
_MOST_WASTE = 1.5


class Demand:
    """Doubles the workers while that pays. The cost of a round is its seconds times the number of workers."""

    def __init__(self, progress: FitProgress, workers: int) -> None:
        self._start, self._workers, self._rounds_left = progress, workers, 0
        self._least_cost, self._useful = math.inf, 0

    def observe(self, progress: FitProgress, workers: int) -> None:
        self._rounds_left = progress.total - progress.done
        if workers == self._workers:
            if (seconds := progress.time - self._start.time) < _MEASURED_SECONDS:
                return
            round_seconds = seconds / (progress.done - self._start.done)
            cost = round_seconds * max(1, workers)
            self._least_cost = min(self._least_cost, cost)
            if round_seconds > _SHORTEST_ROUND and cost <= _MOST_WASTE * self._least_cost:
                self._useful = max(self._useful, 2 * workers)
        self._start, self._workers = progress, workers

    def workers(self, target_seconds: float) -> int:
        """Ask for no more than would finish the fit in the time that the cluster aims at."""
        if not self._useful:
            return 0
        return min(self._useful, math.ceil(self._least_cost * self._rounds_left / target_seconds))
