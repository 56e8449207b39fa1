"""The estimators' constructor keywords, derived from `dboost.params`."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from dboost.params import GROUPS, ColumnParams, TreeParams

UNSET = "<default>"
"""This marks a keyword that is not passed to `train`, which tells that apart from None or the default's value."""

# The other column parameters name the target, weight and so on, which `fit` takes as arguments.
_FOR_FEATURES = ("categorical", "time", "max_bins")
_SPECS = [
    spec
    for group in GROUPS
    for spec in fields(group)
    if group is not ColumnParams or spec.name in _FOR_FEATURES
    if spec.name != "version"  # X is never a table that has versions.
]
_OF_TRAIN_ITSELF = {
    "valid": "The share of the rows to hold out for validation, in place of an eval_set.",
    "client": "A distributed.Client or a scheduler's address; by default Dask's current client, or threads.",
}

DEFAULTS = dict.fromkeys((spec.name for spec in _SPECS), UNSET) | dict.fromkeys(_OF_TRAIN_ITSELF)

SIGNATURE = inspect.Signature(
    [
        inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD),
        *(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=x) for name, x in DEFAULTS.items()),
    ]
)

HELP = "\n".join(
    [
        f"A keyword left at {UNSET!r} has the default of `dboost.train`.\n\nParameters\n----------",
        *(f"{spec.name} : default={spec.default!r}\n    {spec.metadata['help']}" for spec in _SPECS),
        *(f"{name} : default=None\n    {text}" for name, text in _OF_TRAIN_ITSELF.items()),
    ]
)


def given_keywords(estimator: object) -> dict[str, Any]:
    """Return the keywords that the user set, as `train` takes them."""
    values = {name: getattr(estimator, name) for name in DEFAULTS}
    if isinstance(seed := values["random_state"], np.random.RandomState):
        values["random_state"] = seed.randint(2**31 - 1)
    elif seed is None:
        del values["random_state"]
    return {name: value for name, value in values.items() if not (isinstance(value, str) and value == UNSET)}


def with_column_names(given: Mapping[str, Any], columns: Sequence[str]) -> dict[str, Any]:
    """Replace positions by names in the keywords that refer to columns."""
    by_position = {str(index): name for index, name in enumerate(columns)} | {name: name for name in columns}

    def named(keys: Iterable[str]) -> list[str]:
        return [by_position.get(key, key) for key in keys]

    result = dict(given)
    if keys := ColumnParams(categorical=given.get("categorical", ())).categorical:
        result["categorical"] = named(keys)
    if (time := ColumnParams(time=given.get("time")).time) is not None:
        (result["time"],) = named([time])
    if signs := TreeParams(monotone_constraints=given.get("monotone_constraints")).monotone_constraints:
        result["monotone_constraints"] = dict(zip(named(signs), signs.values(), strict=True))
    sets = TreeParams(interaction_constraints=given.get("interaction_constraints")).interaction_constraints
    if sets:
        result["interaction_constraints"] = [named(keys) for keys in sets]
    for keyword in ("category_statistics", "calendar"):
        if isinstance(listed := getattr(TreeParams(**{keyword: given.get(keyword, True)}), keyword), tuple):
            result[keyword] = named(listed)
    return result
