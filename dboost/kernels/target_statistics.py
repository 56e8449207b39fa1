"""Sums by category and fold, and what target statistics compute from them."""

import numpy as np

from dboost.kernels.jit import Array, inline, kernel

_BACKFITTING_SWEEPS = 6


@kernel
def tally_categories(
    codes: Array, folds: Array, grad_hess: Array, factors: Array, scales: tuple[float, float], tallies: Array
) -> None:
    """Add each row's count, and then each output's gradient and hessian, to the tallies of its category and fold.

    `tallies` is int64 of shape (categories, folds, 1 + 2 * outputs), and `grad_hess` has shape (outputs, rows,
    2). A gradient is multiplied by its row's factor, which is at most 1 in size, and a hessian by the square of
    that. A row is left out if its code is negative or its fold is past the last.
    """
    for row in range(len(codes)):
        code, fold, factor = np.uint64(codes[row]), folds[row], factors[row]
        if code < np.uint64(len(tallies)) and fold < tallies.shape[1]:
            tallies[code, fold, 0] += 1
            for output in range(tallies.shape[2] // 2):
                gradient = grad_hess[output, row, 0] * factor
                hessian = grad_hess[output, row, 1] * factor * factor
                tallies[code, fold, np.uint64(1 + 2 * output)] += np.int64(gradient * scales[0])
                tallies[code, fold, np.uint64(2 + 2 * output)] += np.int64(hessian * scales[1])
                # With one output, this keeps the compiler from preparing a vector loop for each row.
                if tallies.shape[2] == 3:
                    break


@kernel
def score_effects(
    gradients: Array, hessians: Array, seen_gradients: Array, seen_hessians: Array, smoothing: float
) -> tuple[float, float]:
    """Give each fold the Newton step of the sums that it sees. Shapes are (categories, folds or more).

    Returns the sum of each step times its fold's negative gradient, and of its square times the hessian.
    """
    covariance = variance = 0.0
    for code in range(len(gradients)):
        for fold in range(gradients.shape[1]):
            if hessians[code, fold] != 0.0:
                step = -seen_gradients[code, fold] / (seen_hessians[code, fold] + smoothing)
                covariance -= step * gradients[code, fold]
                variance += step * step * hessians[code, fold]
    return covariance, variance


@kernel
def fit_main_effects(
    gradients: Array, hessians: Array, parts: Array, smoothing: float, fitted: Array
) -> None:
    """Fit each pair's step as the sum of one effect for each of its two parts, by backfitting.

    The sums and `fitted`, which starts at zero, have shape (pairs, folds). Each fold is fitted by itself.
    `parts` has shape (2, pairs), and holds each pair's category in either column.
    """
    pairs, folds = gradients.shape
    effects = np.zeros((2, parts.max() + 1, folds))
    curvatures = np.full(effects.shape, smoothing)
    for side in range(2):
        for pair in range(pairs):
            for fold in range(folds):
                curvatures[side, parts[side, pair], fold] += hessians[pair, fold]
    for sweep in range(2 * _BACKFITTING_SWEEPS):
        side = sweep % 2
        own, other = effects[side], effects[1 - side]
        own.fill(0.0)
        for pair in range(pairs):
            mine, theirs = parts[side, pair], parts[1 - side, pair]
            for fold in range(folds):
                own[mine, fold] -= gradients[pair, fold] + hessians[pair, fold] * other[theirs, fold]
        for code in range(len(own)):
            for fold in range(folds):
                own[code, fold] /= curvatures[side, code, fold]
    for pair in range(pairs):
        for fold in range(folds):
            fitted[pair, fold] = effects[0, parts[0, pair], fold] + effects[1, parts[1, pair], fold]


@inline
def _subtract_steps(groups: Array, count: int, values: Array, weights: Array, left: Array) -> None:
    """Take from each row's value its weight times its group's ratio of values to weights."""
    sums = np.zeros((2, count))
    for row in range(len(groups)):
        sums[0, groups[row]] += values[row]
        sums[1, groups[row]] += weights[row]
    for group in range(count):
        sums[0, group] = sums[0, group] / sums[1, group] if sums[1, group] > 0.0 else 0.0
    for row in range(len(groups)):
        left[row] = values[row] - weights[row] * sums[0, groups[row]]


@kernel
def contrasts_of(bins: Array) -> Array:
    """Score a feature's uint8 bins from -1 to 1, by rank and by distance from the median, in shape (2, 256)."""
    sizes, contrasts, below = np.zeros(256), np.empty((2, 256)), 0.0
    for row in range(len(bins)):
        sizes[bins[row]] += 1.0
    for code in range(256):
        contrasts[0, code] = (2 * below + sizes[code]) / len(bins) - 1
        contrasts[1, code] = 2 * abs(contrasts[0, code]) - 1
        below += sizes[code]
    return contrasts


@kernel
def slope_evidence(codes: Array, folds: Array, bins: Array, gradients: Array, hessians: Array) -> Array:
    """Test whether categories have slopes of their own, by the products of their slopes in different folds.

    `bins` has shape (features, rows) and the derivatives (outputs, rows). The result has shape (2, features,
    contrasts): the evidence in standard deviations, and about what share of the variance the slopes explain.
    """
    counts, evidence = np.zeros(codes.max() + 1), np.zeros((2, len(bins), 2))
    for row in range(len(codes)):
        counts[codes[row]] += 1.0
    ones, factors, left = np.ones(len(codes)), np.empty(len(codes)), np.empty(len(codes))
    slopes = np.empty((len(counts), int(folds.max()) + 1))
    for feature in range(len(bins)):
        for which, contrast in enumerate(contrasts_of(bins[feature])):
            for row in range(len(codes)):
                factors[row] = contrast[bins[feature, row]]
            _subtract_steps(codes, len(counts), factors, ones, factors)
            products = variance = spread = noise = 0.0
            for output in range(len(gradients)):
                _subtract_steps(bins[feature], 256, gradients[output], hessians[output], left)
                slopes.fill(0.0)
                for row in range(len(codes)):
                    if abs(factors[row]) > 1e-9:  # Less is rounding error, in a category of one value.
                        slopes[codes[row], folds[row]] += left[row] * factors[row]
                        spread += factors[row] * factors[row]
                    noise += left[row] * left[row]
                for code in range(len(counts)):
                    total = squares = 0.0
                    for slope in slopes[code]:
                        products += slope * total / counts[code]
                        variance += slope * slope * squares / (counts[code] * counts[code])
                        total, squares = total + slope, squares + slope * slope
            if variance > 0.0:
                evidence[0, feature, which] = products / np.sqrt(variance)
                evidence[1, feature, which] = 2 * products * gradients.size / (spread * noise)
    return evidence


@kernel
def look_up_bins(codes: Array, folds: Array, table: Array, bins: Array) -> None:
    """Where a row has a code, copy ``table[code, fold]`` to its column of `bins`, of shape (features, rows)."""
    for feature in range(len(bins)):
        own = bins[feature]
        for row in range(len(codes)):
            if codes[row] >= 0:
                own[row] = table[np.uint64(codes[row]), folds[row], feature]


@kernel
def look_up_codes(first: Array, second: Array, table: Array, codes: Array) -> None:
    """Give each row the code that a table has for its bins of two features."""
    for row in range(len(codes)):
        codes[row] = table[first[row], second[row]]
