"""Gradient boosting with no bins, histograms or subtraction: slow, and short enough to check by eye."""

import numpy as np


def boost(features, labels, weights, objective, settings):
    """The raw scores of the training rows, with shape (rows, outputs)."""
    truth = np.eye(labels.max() + 1)[labels] if objective == "multiclass" else labels[:, None]
    scores = np.tile(base_score(np.average(truth, axis=0, weights=weights), objective), (len(labels), 1))
    for _ in range(settings["n_estimators"]):
        gradients, hessians = derivatives(scores, truth, objective)
        for output in range(truth.shape[1]):
            sums = np.column_stack([gradients[:, output], hessians[:, output]]) * weights[:, None]
            scores[:, output] += settings["learning_rate"] * grow(features, sums, settings)
    return scores


def base_score(mean, objective):
    if objective == "squared_error":
        return mean
    return np.log(mean / (1 - mean)) if objective == "binary" else np.log(mean) - np.log(mean).mean()


def derivatives(scores, truth, objective):
    if objective == "squared_error":
        return scores - truth, np.ones_like(scores)
    if objective == "binary":
        chance = 1 / (1 + np.exp(-scores))
        return chance - truth, chance * (1 - chance)
    chance = np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)
    return chance - truth, 2 * chance * (1 - chance)


def leaf(sums, settings):
    """The value and the score of a leaf of these (gradient, hessian) rows."""
    gradient, hessian = sums.sum(axis=0)
    gradient = np.sign(gradient) * max(abs(gradient) - settings["reg_alpha"], 0)
    return -gradient / (hessian + settings["reg_lambda"]), gradient**2 / (hessian + settings["reg_lambda"])


def partitions(features):
    for column in features.T:
        for value in np.unique(column[~np.isnan(column)]):
            yield column <= value
            yield (column <= value) | np.isnan(column)


def can_be_leaf(sums, settings):
    return len(sums) >= settings["min_samples_leaf"] and sums[:, 1].sum() >= settings["min_child_weight"]


def best_split(features, sums, settings):
    """The gain and the rows that go left, or None for those if no split gains enough."""
    own_score = leaf(sums, settings)[1]
    best_gain, best_left = settings["min_split_gain"], None
    for left in partitions(features):
        if can_be_leaf(sums[left], settings) and can_be_leaf(sums[~left], settings):
            gain = leaf(sums[left], settings)[1] + leaf(sums[~left], settings)[1] - own_score
            if gain > best_gain:
                best_gain, best_left = gain, left
    return best_gain, best_left


def grow(features, sums, settings):
    """Each row's leaf value. The best split is always made next, until no split or no leaf is left."""
    values, waiting = np.empty(len(sums)), []

    def add_leaf(rows, depth):
        values[rows] = leaf(sums[rows], settings)[0]
        if depth != settings["max_depth"]:
            gain, left = best_split(features[rows], sums[rows], settings)
            waiting.extend([] if left is None else [(gain, depth, rows[left], rows[~left])])

    add_leaf(np.arange(len(sums)), 0)
    for _ in range(settings.get("max_leaves", len(sums)) - 1):
        if waiting:
            waiting.sort(key=lambda split: split[0])
            _, depth, *sides = waiting.pop()
            for rows in sides:
                add_leaf(rows, depth + 1)
    return values
