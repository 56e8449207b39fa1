"""The settings that a search may try."""

import math
from collections.abc import Collection, Mapping
from typing import Any

from dboost.model.ensemble import Ensemble
from dboost.training.driver.defaults import PENALTIES

GRIDS: Mapping[str, tuple[Any, ...]] = {
    "learning_rate": (0.01, 0.02, 0.03, 0.05, 0.07, 0.1, 0.15, 0.2, 0.3, 0.5),
    "vector_leaves": (False, True),
    "max_depth": (1, 2, 3, 4, 5, 6, 7, 9, 11, 14),
    "max_leaves": (8, 16, 32, 64, 128, 256, None),
    "colsample_bynode": (0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 1.0),
    "colsample_bytree": (0.3, 0.5, 0.75, 1.0),
    "reg_lambda": (0.01, 0.1, 0.5, 1.5, 5.0, 15.0, 50.0, 150.0, 500.0),
    "min_child_weight": (0.0001, 0.001, 0.01, 0.1, 1.0, 5.0),
    "min_samples_leaf": (1, 3, 8, 20, 50, 120, 300),
    "subsample": (0.4, 0.5, 0.65, 0.8, 0.9, 1.0),
    "threshold_tolerance": (0.0, 2.0, 6.0, 18.0),
    "category_statistics": (False, True),
}
"""Each parameter's values, in ascending order. Its default joins them, and penalties follow the data's scale."""

MOVES: tuple[tuple[Mapping[str, int], ...], ...] = (
    ({"learning_rate": 2}, {"learning_rate": -2}),
    ({"vector_leaves": 1}, {"vector_leaves": -1}),
    ({"max_depth": 2}, {"max_depth": -2, "reg_lambda": 1}),
    ({"reg_lambda": -2, "min_child_weight": -2}, {"reg_lambda": 2}),
    ({"colsample_bynode": -2}, {"colsample_bynode": 2}),
    ({"min_samples_leaf": 2}, {"min_samples_leaf": -1}),
    ({"threshold_tolerance": -2}, {"threshold_tolerance": 1}),
    ({"category_statistics": -1},),
    ({"subsample": -2}, {"subsample": 2}),
    ({"colsample_bytree": -2},),
)
"""The starting points, as steps along the grids from the leader. A line's second move runs if its first fails."""

_FOLLOWING_SUBSAMPLE = ("threshold_tolerance", "vector_leaves")
"""The defaults of these depend on whether rows are sampled, so a trial that changes that names them too."""

Point = Mapping[str, int]
"""A position on the grid of each parameter that is searched."""


class Space:
    """The grids of the parameters that are not fixed, around the values that a fit with the defaults had."""

    def __init__(self, defaults: Ensemble, fixed: Collection[str]) -> None:
        self._defaults, self._grids = defaults.parameters, dict[str, list[Any]]()
        for name, values in GRIDS.items():
            # A value that is not a number, such as an init_model's list of rates, has no place on a grid.
            if name in fixed or isinstance(self._defaults[name], list | str):
                continue
            if name in PENALTIES:
                values = tuple(float(f"{x * defaults.setup['penalty_scale']:.3g}") for x in values)
            self._grids[name] = sorted(
                {*values, self._defaults[name]}, key=lambda x: math.inf if x is None else x
            )
        self.sizes = {name: len(grid) for name, grid in self._grids.items()}
        self.origin: Point = {name: grid.index(self._defaults[name]) for name, grid in self._grids.items()}

    def moved(self, point: Point, move: Mapping[str, int]) -> Point:
        return {name: min(max(at + move.get(name, 0), 0), self.sizes[name] - 1) for name, at in point.items()}

    def keywords(self, point: Point) -> dict[str, Any]:
        """Return the parameters that differ from the defaults, and those whose defaults would then change.

        Points that grow the same trees give the same.
        """
        values = {name: self._grids[name][at] for name, at in point.items()}
        depth = values.get("max_depth", self._defaults["max_depth"])
        if depth and (values.get("max_leaves") or 0) >= 2**depth:
            values["max_leaves"] = None
        changed = {name: value for name, value in values.items() if value != self._defaults[name]}
        if "max_leaves" in changed and "max_depth" in values:  # It would change the default depth.
            changed["max_depth"] = depth
        if "subsample" in changed and 1 in (changed["subsample"], self._defaults["subsample"]):
            changed |= {name: values[name] for name in _FOLLOWING_SUBSAMPLE if name in values}
        return changed
