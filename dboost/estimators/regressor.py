"""The scikit-learn regressor."""

from collections.abc import Mapping
from typing import Any, Self

from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from dboost.api.model import Model
from dboost.errors import ParameterError
from dboost.estimators import keywords
from dboost.estimators.base import DBoostEstimator
from dboost.storage.sources import Beside


class DBoostRegressor(RegressorMixin, DBoostEstimator):  # type: ignore[misc]
    """Gradient-boosted trees that predict values, by default with the squared error."""

    _objective = "squared_error"

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        eval_set: Any = None,
        *,
        offset: Any = None,
        event: Any = None,
        eval_sample_weight: Any = None,
        eval_offset: Any = None,
        eval_event: Any = None,
    ) -> Self:
        """Fit the trees. Rows are matched by position. `eval_set` is a tuple (X, y) or a list of such.

        Where it is a list, so are the other `eval_` arguments. With `event`, y holds times that were observed where
        that is true, and censored elsewhere.
        """
        sides = {"target": y, "weight": sample_weight, "offset": offset, "event": event}
        eval_sides = {"weight": eval_sample_weight, "offset": eval_offset, "event": eval_event}
        return self._fit(X, sides, eval_set, eval_sides)

    def predict_survival(self, X: Any, times: Any, *, offset: Any = None) -> Any:
        """Return each row's chance to have had no event up to each of the `times`, of shape (rows, times)."""
        model, data = self._model_and_data(X, offset)
        return model.predict_survival(data, times, **self._threads())

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None, event: Any = None
    ) -> float:
        """Return R², as a mean over the targets, or with `event` the concordance."""
        check_is_fitted(self)
        if (event is None) != (self.model_.ensemble.target.event is None):
            raise ParameterError("Pass event= here if fit was given one, and only then.")
        if event is not None:
            sides = {"target": y, "weight": sample_weight, "offset": offset, "event": event}
            return self._evaluate("concordance", X, sides)
        return self._score("r2", r2_score, X, y, sample_weight, offset)

    def _train(self, data: Beside, given: Mapping[str, Any]) -> Model:
        if given["event"] is not None and vars(self)["objective"] in (keywords.UNSET, "auto"):
            given = {**given, "objective": "aft"}
        return super()._train(data, given)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = self._takes_several_targets()
        return tags
