"""Each row's loss, and its first two derivatives by the score.

Labels and losses have shape (rows,). Scores, gradients and hessians have shape (outputs, rows).
"""

from dboost.kernels.elementary import exp, log
from dboost.kernels.jit import Array, kernel

_LEAST_HESSIAN = 1e-16


@kernel
def squared_error(labels: Array, scores: Array, losses: Array, gradients: Array, hessians: Array) -> None:
    """The derivatives are those of half the loss."""
    for i in range(len(labels)):
        error = scores[0, i] - labels[i]
        losses[i] = error * error
        gradients[0, i] = error
        hessians[0, i] = 1.0


@kernel
def logistic(labels: Array, scores: Array, losses: Array, gradients: Array, hessians: Array) -> None:
    # Three short loops keep more rows in flight than one long one.
    for i in range(len(labels)):
        hessians[0, i] = exp(-abs(scores[0, i]))
    for i in range(len(labels)):
        score = scores[0, i]
        losses[i] = log(1.0 + hessians[0, i]) + ((score if score > 0.0 else 0.0) - labels[i] * score)
    for i in range(len(labels)):
        larger = 1.0 / (1.0 + hessians[0, i])
        smaller = hessians[0, i] * larger
        gradients[0, i] = (larger if scores[0, i] > 0.0 else smaller) - labels[i]
        hessian = larger * smaller
        hessians[0, i] = hessian if hessian > _LEAST_HESSIAN else _LEAST_HESSIAN


@kernel
def softmax(scores: Array, probabilities: Array, log_totals: Array, totals: Array) -> None:
    """Also gives log(sum(exp(scores))) of each row. `totals` is scratch."""
    outputs, rows = scores.shape
    for i in range(rows):
        log_totals[i] = scores[0, i]
        totals[i] = 0.0
    for output in range(1, outputs):
        for i in range(rows):
            log_totals[i] = scores[output, i] if scores[output, i] > log_totals[i] else log_totals[i]
    for output in range(outputs):
        for i in range(rows):
            probabilities[output, i] = exp(scores[output, i] - log_totals[i])
            totals[i] += probabilities[output, i]
    for output in range(outputs):
        for i in range(rows):
            probabilities[output, i] /= totals[i]
    for i in range(rows):
        log_totals[i] += log(totals[i])


@kernel
def cross_entropy(labels: Array, scores: Array, losses: Array, gradients: Array, hessians: Array) -> None:
    """Finish what `softmax` left in `gradients` and `losses`.

    The hessian is twice the diagonal. That bounds the whole matrix, so all classes can step at once.
    """
    for output in range(len(scores)):
        for i in range(len(labels)):
            probability = gradients[output, i]
            hessian = 2.0 * probability * (1.0 - probability)
            hessians[output, i] = hessian if hessian > _LEAST_HESSIAN else _LEAST_HESSIAN
            gradients[output, i] = probability - (labels[i] == output)
    for i in range(len(labels)):
        losses[i] -= scores[int(labels[i]), i]
