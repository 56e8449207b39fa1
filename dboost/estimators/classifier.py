"""The scikit-learn classifier."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score

from dboost.api.model import Model
from dboost.estimators.base import DBoostEstimator
from dboost.estimators.labels import are_spans, as_categories, in_dtype_of
from dboost.storage.sources import Beside
from dboost.storage.sources.memory.dask_collections import is_collection


class DBoostClassifier(ClassifierMixin, DBoostEstimator):  # type: ignore[misc]
    """Gradient-boosted trees that predict one of two or more classes."""

    _objective = "auto"
    _classifies = True

    def predict_proba(self, X: Any, *, offset: Any = None) -> Any:
        """Return probabilities of shape (rows, classes), in the order of `classes_`."""
        model, data = self._model_and_data(X, offset)
        return model.predict_proba(data, **self._threads())

    def staged_predict_proba(self, X: Any, *, offset: Any = None) -> Iterator[Any]:
        """Yield what `predict_proba` would give after each round that was trained."""
        return self._staged(Model.staged_predict_proba, Model.predict_proba, X, offset)

    def decision_function(self, X: Any, *, offset: Any = None) -> Any:
        """Return the scores before the link, of shape (rows,) for two classes and otherwise (rows, classes)."""
        model, data = self._model_and_data(X, offset)
        scores = model.predict_raw(data, **self._threads())
        if model.ensemble.outputs != 2:
            return scores
        first, second = (getattr(scores, "iloc", scores)[:, index] for index in (0, 1))
        return second - first

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Return the accuracy."""
        if hasattr(self, "classes_") and are_spans(self.classes_):  # scikit-learn cannot compare them.
            return self._evaluate("accuracy", X, {"target": y, "weight": sample_weight, "offset": offset})
        return self._score("accuracy", accuracy_score, X, y, sample_weight, offset)

    def _train(self, data: Beside, given: Mapping[str, Any]) -> Model:
        y = data.extra[given["target"]]
        model = super()._train(replace(data, extra={**data.extra, given["target"]: as_categories(y)}), given)
        assert model.classes is not None
        self.classes_ = in_dtype_of(y, model.classes)
        return model

    def _present(self, predictions: Any) -> Any:
        if are_spans(self.classes_) and not is_collection(predictions):
            order = np.argsort(known := np.asarray(self.model_.classes))
            return self.classes_[order[np.searchsorted(known, predictions, sorter=order)]]
        dtype = self.classes_.dtype
        return predictions if predictions.dtype == dtype else predictions.astype(dtype)
