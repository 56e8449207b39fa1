"""The chart that checks survival curves against the data."""

from typing import Any

import numpy as np

from dboost.kernels.jit import Array
from dboost.learning.objectives.aft import FailureTime
from dboost.learning.rows import Rows

CAPTION = (
    "Survival by predicted third. Steps are Kaplan-Meier estimates, and dashes the mean predicted curves."
)
_THIRDS, _POINTS = ("shortest", "middle", "longest"), 60


def kaplan_meier(rows: Rows) -> tuple[Array, Array]:
    """Return the distinct times, and the estimated chance to outlast each."""
    times, positions = np.unique(rows.labels, return_inverse=True)
    events, leaving = (np.bincount(positions, rows.weights * x) for x in (rows.targets[1], 1.0))
    return times, np.cumprod(1 - events / np.cumsum(leaving[::-1])[::-1])


def survival_curves(objective: FailureTime, rows: Rows, axes: Any) -> None:
    counted = np.flatnonzero(rows.weights > 0)
    thirds = np.array_split(counted[np.argsort(rows.scores[0, counted], kind="stable")], len(_THIRDS))
    grid = np.linspace(0, rows.labels.max(), _POINTS)
    for index, (name, own) in enumerate(zip(_THIRDS, map(rows.take, thirds), strict=True)):
        if len(own):
            times, chances = kaplan_meier(own)
            observed = np.append(1.0, chances)[np.searchsorted(times, grid, "right")]
            is_seen = grid <= times[-1]
            axes.step(grid[is_seen], observed[is_seen], where="post", color=f"C{index}", label=name)
            predicted = np.average(objective.survival(grid, own.scores), axis=0, weights=own.weights)
            axes.plot(grid, predicted, color=f"C{index}", linestyle="--")
    axes.set(xlabel="Time", ylabel="Chance of no event so far")
    axes.legend(fontsize=8)
