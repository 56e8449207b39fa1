"""Precision, recall and F1, from the merged integer weights of each class's predicted and true rows."""

import math

import numpy as np

from dboost.kernels.jit import Array
from dboost.learning.metrics.base import BuiltInMetric
from dboost.learning.rows import Rows


class DecisionMetric(BuiltInMetric):
    """This is about the positive class. Without one among many classes, it is the mean over those that occur.

    As in scikit-learn, a class gets 0 where its score would divide by zero.
    """

    higher_is_better = True

    def ratio(self, found: int, predicted: int, actual: int) -> tuple[int, int]:
        """Return the numerator and the denominator of one class's score."""
        raise NotImplementedError

    def partial(self, rows: Rows) -> Array:
        """Return each class's weight of rightly predicted rows, of predicted rows and of true rows."""
        weights = self.context.integer_weights(rows)
        if len(rows.scores) == 1:  # A soft label divides its row's weight between the two classes.
            ones, says_one = (weights * rows.labels).astype(np.int64), rows.scores[0] > 0
            classes = (~says_one, weights - ones), (says_one, ones)
            return np.array([[own[says].sum(), weights[says].sum(), own.sum()] for says, own in classes])
        predicted, actual = rows.scores.argmax(axis=0), rows.labels.astype(np.intp)
        sums = np.zeros((3, len(rows.scores)), np.int64)
        np.add.at(sums[0], actual, weights * (predicted == actual))
        np.add.at(sums[1], predicted, weights)
        np.add.at(sums[2], actual, weights)
        return sums.T.copy()

    def finish(self, total: Array) -> float:
        positive = self.context.positive
        if len(total) == 2:
            positive.check_default(total[0, 2], total[1, 2], self.name)
        code = 1 if positive.code is None and len(total) == 2 else positive.code
        chosen = total[total.any(axis=1)] if code is None else total[[code]]
        ratios = [self.ratio(*sums) for sums in chosen.tolist()]
        return math.fsum(above / below for above, below in ratios if below) / max(1, len(ratios))


class Precision(DecisionMetric):
    def ratio(self, found: int, predicted: int, actual: int) -> tuple[int, int]:
        return found, predicted


class Recall(DecisionMetric):
    def ratio(self, found: int, predicted: int, actual: int) -> tuple[int, int]:
        return found, actual


class F1(DecisionMetric):
    def ratio(self, found: int, predicted: int, actual: int) -> tuple[int, int]:
        return 2 * found, predicted + actual
