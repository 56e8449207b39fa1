"""What a fit takes over from its `init_model`.

Beside its parameters, a model records in its `setup`:

- `features`, `categorical` and `time`, as the parameters for columns take them. No `features` means all inputs.
- `derived`, the parameters that were left to a default that depends on the data or on other parameters. A fit
  that continues the model derives them again.
- `penalty_scale`, which a fit that resumes from a checkpoint keeps.
- `samples`, if the last fit grew its trees on copied samples. A fit that resumes draws the last one again.

Models of the first release have no `setup`, so what they still show of it is read from their other fields.
"""

from collections.abc import Collection, Mapping
from typing import Any

from dboost.errors import DataError, ParameterError
from dboost.learning.classes import labels_of
from dboost.model.encodings import takes_categories
from dboost.model.ensemble import Ensemble
from dboost.params import OBJECTIVE_NAMES, ColumnParams, TreeParams
from dboost.training.dataset.schema import Roles
from dboost.training.driver.defaults import FIRST_RELEASE
from dboost.training.protocol.source import Source

_OPTIONAL_ROLES = ("weight", "group", "time")


def setup_of(roles: Roles, columns: ColumnParams, inputs: Collection[str]) -> dict[str, Any]:
    """The part of a model's `setup` that is about columns. `inputs` include those of earlier rounds."""
    features = [] if len(roles.inputs) == len(inputs) else list(roles.inputs)
    return {"features": features, "categorical": sorted(roles.categorical), "time": columns.time}


def inherited_columns(model: Ensemble) -> dict[str, Any]:
    """The keywords for `ColumnParams` that give the columns the roles that they have in a model."""
    target, setup = model.target, model.setup
    in_trees = {name for x in model.encodings if takes_categories(x) for name in x.columns}
    return {
        "target": tuple(target.names) if target.more_targets else target.column,
        "weight": target.weight,
        "offset": target.offset,
        "group": target.group,
        "time": setup.get("time"),
        "event": target.event,
        "features": setup.get("features") or list(model.inputs),
        "categorical": setup.get("categorical", sorted(in_trees)),
        "max_bins": model.parameters.get("max_bins", ColumnParams().max_bins),
    }


def check_inherited_columns(columns: ColumnParams, given: Collection[str], source: Source) -> None:
    """Explain a missing column that the call itself does not name."""
    present = {column.name for column in source.columns}
    for role in _OPTIONAL_ROLES:
        if role not in given and (name := getattr(columns, role)) is not None and name not in present:
            raise DataError(
                f"init_model was trained with {role}={name!r}, which is not a column of {source.name}. "
                f"Name another, or give {role}=None."
            )


def check_prepared_columns(
    model: Ensemble, columns: ColumnParams, roles: Roles, given: Collection[str]
) -> None:
    """Refuse prepared data whose columns have other roles than in the model, unless the user chose those roles."""
    inherited = inherited_columns(model)
    agreed = {name: getattr(columns, name) == value for name, value in inherited.items()}
    agreed["features"] = set(roles.inputs) == set(inherited["features"]) - set(columns.exclude)
    agreed["categorical"] = roles.categorical >= set(inherited["categorical"]).intersection(roles.inputs)
    for name, agrees in agreed.items():
        if not agrees and name not in given:
            raise ParameterError(
                f"The prepared data differs from init_model in {name}, which prepare was not given. Prepare it "
                f"again with {name} set: to the model's to keep that, or to another value to change it."
            )


def learning_keywords(recorded: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords for `TreeParams` among recorded values. A user's objective is recorded only by its name."""
    keywords = TreeParams.own_keywords(recorded)
    if keywords.get("objective") not in OBJECTIVE_NAMES:
        keywords.pop("objective", None)
    return keywords


def inherited_learning(model: Ensemble, features: Collection[str]) -> dict[str, Any]:
    """The keywords for `TreeParams` that a model passes on to a fit with these features."""
    derived = model.setup["derived"] if "derived" in model.setup else _derived_in_first_release(model)
    keywords = {name: x for name, x in learning_keywords(model.parameters).items() if name not in derived}
    keywords |= {name: x for name, x in FIRST_RELEASE.items() if name not in model.parameters}
    if "positive_class" not in keywords and keywords.get("scale_pos_weight", 1) != 1:
        keywords["positive_class"] = labels_of(model.target)[-1]  # The first release weights the last class.
    if directions := keywords.get("monotone_constraints"):
        keywords["monotone_constraints"] = {name: x for name, x in directions.items() if name in features}
    if sets := keywords.get("interaction_constraints"):
        keywords["interaction_constraints"] = [[name for name in names if name in features] for names in sets]
    for keyword in ("category_statistics", "calendar"):
        if isinstance(listed := keywords.get(keyword), list):
            keywords[keyword] = [name for name in listed if name in features]
    return keywords


def _derived_in_first_release(model: Ensemble) -> set[str]:
    """Guess which parameters a model of the first release left to their defaults, from the values that it has."""
    recorded, is_tiny = model.parameters, model.origin is not None and model.origin.rows < 250
    defaults = {
        "n_estimators": (100, 5000),
        "max_depth": (None if recorded.get("max_leaves") else 6,),
        "subsample": (1.0 if is_tiny or recorded.get("sampling") == "bootstrap" else 0.8,),
        "min_samples_leaf": (1 if is_tiny else 3,),
        "reg_lambda": (1.0 if is_tiny else 5.0,),
        "min_child_weight": (0.1,),
        "colsample_bynode": (1.0 if len(model.inputs) < 5 else 0.5,),
    }
    return {name for name, values in defaults.items() if recorded.get(name) in values}


def check_objective_is_given(model: Ensemble, params: TreeParams) -> None:
    if params.objective == "auto" and (name := model.parameters.get("objective")) is not None:
        raise ParameterError(
            f"init_model does not hold the code of its objective {name!r}. Give objective= again."
        )


def check_constraints_hold(model: Ensemble, params: TreeParams) -> None:
    """Refuse a new monotone constraint on a column that the model's own trees already split on."""
    earlier = model.parameters.get("monotone_constraints") or {}
    new = {name for name, x in (params.monotone_constraints or {}).items() if x != earlier.get(name)}
    if not new:
        return
    features = {feature for tree in model.trees for feature in tree.splits["feature"].tolist()}
    if used := new.intersection(name for feature in features for name in model.encodings[feature].columns):
        raise ParameterError(
            f"monotone_constraints cannot hold for {min(used)!r}: the trees of init_model split on it without "
            "that constraint. Train a new model."
        )
