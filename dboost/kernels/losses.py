"""Each row's loss, and its first two derivatives by the score.

Labels and losses have shape (rows,). Scores, gradients and hessians have shape (outputs, rows). Every loss takes
the same arguments, so that a pass can call any of them. One that reads several label columns gets
them end to end in `labels`. `settings` has a loss's own numbers.
"""

from dboost.kernels.elementary import exp, log
from dboost.kernels.jit import Array, inline, kernel

_LEAST_HESSIAN, _LEAST_DECAYED = 1e-16, 1 / 64


@kernel
def squared_error(
    labels: Array,
    scores: Array,
    losses: Array,
    gradients: Array,
    hessians: Array,
    settings: Array | None = None,
) -> None:
    """The loss is the squared error, and the derivatives are those of half of it."""
    for i in range(len(labels)):
        error = scores[0, i] - labels[i]
        losses[i] = error * error
        gradients[0, i] = error
        hessians[0, i] = 1.0


@kernel
def logistic(
    labels: Array,
    scores: Array,
    losses: Array,
    gradients: Array,
    hessians: Array,
    settings: Array | None = None,
) -> None:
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
    """Write the probabilities, and each row's log(sum(exp(scores))) to `log_totals`. `totals` is scratch space."""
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
def cross_entropy(
    labels: Array, scores: Array, losses: Array, gradients: Array, hessians: Array, settings: Array
) -> None:
    """The hessian is the diagonal times the one setting."""
    damping = settings[0]
    softmax(scores, gradients, losses, hessians[0])
    for output in range(len(scores)):
        for i in range(len(labels)):
            probability = gradients[output, i]
            hessian = damping * probability * (1.0 - probability)
            hessians[output, i] = hessian if hessian > _LEAST_HESSIAN else _LEAST_HESSIAN
            gradients[output, i] = probability - (labels[i] == output)
    for i in range(len(labels)):
        losses[i] -= scores[int(labels[i]), i]


@kernel
def exponential(
    labels: Array,
    scores: Array,
    losses: Array,
    gradients: Array,
    hessians: Array,
    settings: Array | None = None,
) -> None:
    for i in range(len(labels)):
        sign = 2.0 * labels[i] - 1.0
        losses[i] = hessians[0, i] = exp(-sign * scores[0, i])
        gradients[0, i] = -sign * losses[i]


@inline
def _decayed(error: float, decay: float) -> float:
    """Return a hessian that falls from 1 as the error grows. Its floor keeps `min_child_weight` within reach."""
    hessian = 1.0 / (1.0 + abs(error) * decay)
    return hessian if hessian > _LEAST_DECAYED else _LEAST_DECAYED


@kernel
def huber(
    labels: Array, scores: Array, losses: Array, gradients: Array, hessians: Array, settings: Array
) -> None:
    """The settings are delta and the hessian's decay beyond it. With no decay, splits fit the clipped errors."""
    delta, decay = settings[0], settings[1]
    for i in range(len(labels)):
        error = scores[0, i] - labels[i]
        clipped = min(max(error, -delta), delta)
        losses[i] = clipped * (error - clipped / 2)
        gradients[0, i] = clipped
        hessians[0, i] = _decayed(error - clipped, decay)


@kernel
def pinball(
    labels: Array, scores: Array, losses: Array, gradients: Array, hessians: Array, settings: Array
) -> None:
    """The settings are each output's level, and then the hessian's decay.

    The loss is the mean over the levels. A score that equals its label has a gradient of 0.
    """
    levels, outputs, decay = settings, len(settings) - 1, settings[len(settings) - 1]
    for i in range(len(labels)):
        losses[i] = 0.0
    for output in range(outputs):
        for i in range(len(labels)):
            error = scores[output, i] - labels[i]
            slope = (error > 0.0) * (1.0 - levels[output]) - (error < 0.0) * levels[output]
            losses[i] += slope * error / outputs
            gradients[output, i] = slope
            hessians[output, i] = _decayed(error, decay)


@kernel
def tweedie(
    labels: Array, scores: Array, losses: Array, gradients: Array, hessians: Array, settings: Array
) -> None:
    """Write the deviance under a log link, and the derivatives of half of it. Power 1 is Poisson and 2 is gamma."""
    power = settings[0]
    low, high = 1.0 - power, 2.0 - power
    for i in range(len(labels)):
        gradients[0, i] = labels[i] * exp(low * scores[0, i])
        hessians[0, i] = exp(high * scores[0, i])
    for i in range(len(labels)):
        losses[i] = log(labels[i] if labels[i] > 1e-300 else 1e-300)
    for i in range(len(labels)):
        pull, push, log_label = gradients[0, i], hessians[0, i], losses[i]
        if power == 1.0:
            half = pull * (log_label - scores[0, i] - 1.0) + push
        elif power == 2.0:
            half = scores[0, i] - log_label + pull - 1.0
        else:
            half = (labels[i] > 0.0) * exp(high * log_label) / (low * high) - pull / low + push / high
        losses[i] = 2.0 * half
        gradients[0, i] = push - pull
        hessians[0, i] = high * push - low * pull
