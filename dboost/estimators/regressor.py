"""The scikit-learn regressor."""

from typing import Any

from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from dboost.estimators.base import DBoostEstimator


class DBoostRegressor(RegressorMixin, DBoostEstimator):  # type: ignore[misc]
    """Gradient-boosted trees that predict values, by default with the squared error."""

    _objective = "squared_error"

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Return the coefficient of determination, R², or its mean over several targets."""
        return self._score("r2", r2_score, X, y, sample_weight, offset)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = self._takes_several_targets()
        return tags
