"""The times at which a survival curve is wanted."""

import datetime
from typing import Any

import numpy as np

from dboost.errors import ParameterError
from dboost.kernels.jit import Array
from dboost.model.ensemble import Target


def as_times(times: Any, target: Target) -> Array:
    """Return a vector of float64 in the model's unit, which is seconds if its target held durations."""
    given = np.atleast_1d(np.asarray(times))
    if given.dtype == object and all(isinstance(time, datetime.timedelta) for time in given.flat):
        given = given.astype("timedelta64[us]")
    if given.dtype.kind == "m":
        if not target.has_durations:
            raise ParameterError(
                f"times must be numbers in the unit of {target.column!r}, and not durations."
            )
        given = given / np.timedelta64(1, "s")
    if given.ndim != 1 or given.dtype.kind not in "iuf" or not (given >= 0).all():
        raise ParameterError("times must be a list of times, none of them negative or missing.")
    return given.astype(np.float64)
