"""What the estimators share."""

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from dboost.api.model import Model, as_model
from dboost.api.streamed_prediction import evaluate
from dboost.api.training import train
from dboost.errors import DataError, ParameterError
from dboost.estimators import inputs, keywords
from dboost.estimators.inputs import SideColumns
from dboost.estimators.offsets import check_offset, with_offset
from dboost.kernels.jit import Array
from dboost.learning.objectives import make_objective
from dboost.learning.objectives.several_targets import SUITABLE_OBJECTIVES
from dboost.params import ResumeParams, RuntimeParams, TreeParams, check_names
from dboost.storage.sources import Beside
from dboost.storage.sources.memory.dask_collections import is_collection
from dboost.training.driver.defaults import with_defaults
from dboost.training.driver.inheritance import learning_keywords


class DBoostEstimator(BaseEstimator):  # type: ignore[misc]
    _objective: ClassVar[str]
    """The estimator uses this objective in place of "auto"."""
    _classifies: ClassVar[bool] = False

    client: Any
    objective: Any
    n_threads: Any
    model_: Model

    def __init__(self, **parameters: Any) -> None:
        check_names(parameters, list(keywords.DEFAULTS))
        self.__dict__.update(keywords.DEFAULTS | parameters)

    __init__.__signature__ = keywords.SIGNATURE  # type: ignore[attr-defined]
    __init__.__doc__ = keywords.HELP

    def set_params(self, **parameters: Any) -> Self:
        check_names((name.partition("__")[0] for name in parameters), self._get_param_names())
        super().set_params(**parameters)
        return self

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        eval_set: Any = None,
        *,
        offset: Any = None,
        eval_sample_weight: Any = None,
        eval_offset: Any = None,
    ) -> Self:
        """Fit the trees. Rows are matched by position. `eval_set` is a tuple (X, y) or a list of such.

        Where it is a list, so are the other `eval_` arguments.
        """
        sides = {"target": y, "weight": sample_weight, "offset": offset}
        return self._fit(X, sides, eval_set, {"weight": eval_sample_weight, "offset": eval_offset})

    def predict(self, X: Any, *, offset: Any = None) -> Any:
        """Return predictions as a NumPy array, or as a lazy collection for a Dask collection."""
        model, data = self._model_and_data(X, offset)
        return self._present(model.predict(data, **self._threads()))

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[Any]:
        """Yield what `predict` would give after each round that was trained."""
        return map(self._present, self._staged(Model.staged_predict, Model.predict, X, offset))

    @property
    def best_iteration_(self) -> int:
        """How many rounds prediction uses."""
        check_is_fitted(self)
        return self.model_.best_iteration

    @property
    def feature_importances_(self) -> Array:
        """Each column's share of the total gain."""
        check_is_fitted(self)
        gains = dict.fromkeys(self._columns, 0.0)
        for name, gain in self.model_.feature_importances().items():
            # The name of a list's or struct's element starts with that of its column.
            gains[name if name in gains else max(filter(name.startswith, gains), key=len)] += gain
        return np.asarray(np.fromiter(gains.values(), float) / (sum(gains.values()) or 1.0))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.required = True
        return tags

    def __sklearn_clone__(self) -> Self:
        """Clones share the client, which cannot be copied."""
        detached = copy.copy(self)
        detached.client = None
        twin: Self = BaseEstimator.__sklearn_clone__(detached)
        twin.client = self.client
        return twin

    def __getstate__(self) -> dict[str, Any]:
        """Drop the client once fitted. Until then keep its address, so that a copy can fit on the same cluster."""
        client = self.client
        if not isinstance(client, str):
            address = getattr(getattr(client, "scheduler", None), "address", None)
            client = None if self.__sklearn_is_fitted__() else address
        return {**super().__getstate__(), "client": client}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle from an earlier release lacks the keywords that came later."""
        super().__setstate__(keywords.DEFAULTS | state)

    def _fit(self, X: Any, sides: SideColumns, eval_set: Any, eval_sides: SideColumns) -> Self:
        if sides["target"] is None:
            raise DataError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        self.__dict__.pop("model_", None)  # A failed fit must not leave old trees with new columns.
        given, X = self._keywords(), inputs.as_features(X)
        validate_data(self, inputs.outline(X), skip_check_array=True)
        inherits = given.get("init_model") is not None and not inputs.is_frame(X)
        self._columns: list[str] = given["init_model"].feature_names if inherits else inputs.column_names(X)
        if sets := inputs.validation_sets(eval_set, eval_sides):
            if given["valid"] is not None:
                raise ParameterError("Give either valid or eval_set, not both.")
            given["valid"] = {name: inputs.beside(self._features(x), own) for name, (x, own) in sets.items()}
        data = inputs.beside(inputs.with_names(X, self._columns), sides)
        # The arguments of `fit` settle these roles, so none is inherited from an init_model.
        roles = dict.fromkeys(inputs.ROLE_COLUMNS) | inputs.role_keywords(sides)
        given = keywords.with_column_names(given, self._columns) | roles
        self.model_ = self._train(data, given)
        return self

    def _train(self, data: Beside, given: Mapping[str, Any]) -> Model:
        return train(data, **given)

    def _keywords(self) -> dict[str, Any]:
        given, recorded = keywords.given_keywords(self), {}
        if (model := ResumeParams(init_model=given.get("init_model")).init_model) is not None:
            given["init_model"] = as_model(model, given.get("storage_options"))
            recorded = learning_keywords(given["init_model"].parameters)
        objective = with_defaults(given, recorded).get("objective", "auto")
        if objective == "auto":
            # With an init_model, `train` asks for the objective that it could not record.
            return given if model is not None else given | {"objective": self._objective}
        if (made := make_objective(TreeParams(objective=objective), 2)).classifies != self._classifies:
            raise ParameterError(f"{type(self).__name__} cannot use the objective {made.name!r}.")
        return given

    def _takes_several_targets(self) -> bool:
        return self.objective in (keywords.UNSET, "auto", *SUITABLE_OBJECTIVES)

    def _features(self, X: Any) -> Any:
        X = inputs.as_features(X)
        validate_data(self, inputs.outline(X), reset=False, skip_check_array=True)
        return inputs.with_names(X, self._columns)

    def _model_and_data(self, X: Any, offset: Any) -> tuple[Model, Any]:
        check_is_fitted(self)
        return with_offset(self.model_, self._features(X), offset)

    def _threads(self) -> dict[str, Any]:
        """Return the keyword that limits a prediction's threads, if it is set."""
        return {} if self.n_threads == keywords.UNSET else {"n_threads": self.n_threads}

    def _staged(
        self, staged: Callable[..., Iterator[Any]], single: Callable[..., Any], X: Any, offset: Any
    ) -> Iterator[Any]:
        """Call the model's `staged` method. For a Dask collection, call `single` once a round, which stays lazy."""
        model, data = self._model_and_data(X, offset)
        if not is_collection(data):
            return staged(model, data, **self._threads())
        stages = (replace(model.ensemble, best_iteration=n + 1) for n in range(len(model.ensemble.rounds)))
        return (single(Model(stage), data) for stage in stages)

    def _present(self, predictions: Any) -> Any:
        return predictions

    def _evaluate(self, metric: str, X: Any, sides: SideColumns) -> float:
        """Compute a metric where the data is, without collecting the predictions."""
        check_is_fitted(self)
        check_offset(self.model_, sides["offset"])
        given, data = keywords.given_keywords(self), inputs.beside(self._features(X), sides)
        runtime = {spec.name: given[spec.name] for spec in fields(RuntimeParams) if spec.name in given}
        client = None if getattr(self.client, "status", None) == "closed" else self.client
        weight = inputs.role_keywords(sides).get("weight")
        return float(evaluate(self.model_, data, metric, weight=weight, client=client, **runtime)[metric])

    def _score(self, metric: str, in_memory: Any, X: Any, y: Any, weight: Any, offset: Any) -> float:
        if any(map(is_collection, (X, y, weight, offset))):
            return self._evaluate(metric, X, {"target": y, "weight": weight, "offset": offset})
        return float(in_memory(y, self.predict(X, offset=offset), sample_weight=weight))
