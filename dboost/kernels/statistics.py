"""Integer sums by category and fold."""

import numpy as np

from dboost.kernels.jit import Array, kernel


@kernel
def tally_categories(
    codes: Array, folds: Array, pairs: Array, scales: tuple[float, float], tallies: Array
) -> None:
    """Add to `tallies`, of shape (categories, folds, 1 + 2 * outputs): the count, then each output's pair.

    A row is left out if its code is negative or its fold is past the last.
    """
    for row in range(len(codes)):
        code, fold = codes[row], folds[row]
        if code >= 0 and fold < tallies.shape[1]:
            tallies[code, fold, 0] += 1
            for output in range(tallies.shape[2] // 2):
                tallies[code, fold, 1 + 2 * output] += np.int64(pairs[output, row, 0] * scales[0])
                tallies[code, fold, 2 + 2 * output] += np.int64(pairs[output, row, 1] * scales[1])


@kernel
def out_of_fold_gain(gradients: Array, hessians: Array, smoothing: float) -> float:
    """Twice the loss removed if each fold takes the other folds' Newton step. Shapes are (categories, folds)."""
    gain = 0.0
    for code in range(len(gradients)):
        gradient = hessian = 0.0
        for fold in range(gradients.shape[1]):
            gradient, hessian = gradient + gradients[code, fold], hessian + hessians[code, fold]
        for fold in range(gradients.shape[1]):
            step = (gradients[code, fold] - gradient) / (hessian - hessians[code, fold] + smoothing)
            gain -= step * (2.0 * gradients[code, fold] + step * hessians[code, fold])
    return gain


@kernel
def look_up_bins(codes: Array, folds: Array, table: Array, bins: Array) -> None:
    """Where a row has a code, copy ``table[code, fold]`` to its column of `bins`, of shape (features, rows)."""
    for row in range(len(codes)):
        if codes[row] >= 0:
            for feature in range(len(bins)):
                bins[feature, row] = table[codes[row], folds[row], feature]
