"""The scikit-learn classifier."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.validation import check_is_fitted

from dboost.api.model import Model
from dboost.estimators.base import DBoostEstimator
from dboost.estimators.labels import are_spans, as_categories, in_dtype_of
from dboost.estimators.targets import label_dtype
from dboost.storage.sources import Beside
from dboost.storage.sources.memory.dask_collections import is_collection


class DBoostClassifier(ClassifierMixin, DBoostEstimator):  # type: ignore[misc]
    """Gradient-boosted trees that predict one of two or more classes, or several labels of 0 and 1."""

    _objective = "auto"
    _classifies = True

    def predict_proba(self, X: Any, *, offset: Any = None) -> Any:
        """Return probabilities of shape (rows, classes), in the order of `classes_`.

        With several labels, each column has one label's chance of being 1.
        """
        model, data = self._model_and_data(X, offset)
        return model.predict_proba(data, **self._threads())

    def staged_predict_proba(self, X: Any, *, offset: Any = None) -> Iterator[Any]:
        """Yield what `predict_proba` would give after each round that was trained."""
        return self._staged(Model.staged_predict_proba, Model.predict_proba, X, offset)

    def decision_function(self, X: Any, *, offset: Any = None) -> Any:
        """Return the scores before the link, of shape (rows,) for two classes and otherwise (rows, classes)."""
        model, data = self._model_and_data(X, offset)
        scores = model.predict_raw(data, **self._threads())
        if model.ensemble.outputs != 2 or model.ensemble.is_multi_label:
            return scores
        first, second = (getattr(scores, "iloc", scores)[:, index] for index in (0, 1))
        return second - first

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Return the accuracy. With several labels, a row is right only if all of them are."""
        check_is_fitted(self)
        if self.model_.ensemble.is_multi_label:
            return self._score("subset_accuracy", accuracy_score, X, y, sample_weight, offset)
        if are_spans(self.classes_) or self._may_be_soft(y):  # scikit-learn cannot compare them.
            return self._evaluate("accuracy", X, {"target": y, "weight": sample_weight, "offset": offset})
        return self._score("accuracy", accuracy_score, X, y, sample_weight, offset)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = self._takes_several_targets()
        return tags

    def _may_be_soft(self, y: Any) -> bool:
        """Continuous labels are an error in scikit-learn, so they are chances only if the objective is named."""
        return self.objective == "binary" and getattr(getattr(y, "dtype", None), "kind", None) == "f"

    def _train(self, data: Beside, given: Mapping[str, Any]) -> Model:
        if not isinstance(given["target"], str):
            return self._train_several(data, given)
        y = data.extra[given["target"]]
        labels = y if self._may_be_soft(y) else as_categories(y)
        model = super()._train(replace(data, extra={**data.extra, given["target"]: labels}), given)
        assert model.classes is not None
        self.classes_ = in_dtype_of(y, model.classes)
        return model

    def _train_several(self, data: Beside, given: Mapping[str, Any]) -> Model:
        """As in scikit-learn, the classes of a multi-label model are the positions of its labels."""
        names, objective = given["target"], given.get("objective", "auto")
        model = super()._train(data, {**given, "objective": "binary" if objective == "auto" else objective})
        self.classes_ = np.arange(len(names))
        self._label_dtype = label_dtype([x for name, x in data.extra.items() if name in names])
        return model

    def _present(self, predictions: Any) -> Any:
        if self.model_.ensemble.is_multi_label:
            return predictions.astype(self._label_dtype)
        if are_spans(self.classes_) and not is_collection(predictions):
            order = np.argsort(known := np.asarray(self.model_.classes))
            return self.classes_[order[np.searchsorted(known, predictions, sorter=order)]]
        dtype = self.classes_.dtype
        return predictions if predictions.dtype == dtype else predictions.astype(dtype)
