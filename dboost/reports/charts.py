"""Each function draws one chart on Matplotlib `Axes`, which it takes last."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dboost.kernels.jit import Array
from dboost.model.dependence import Dependence
from dboost.reports.canvas import ACCENT, INK, MUTED
from dboost.reports.text import shortened

_CALIBRATION_BINS, _CURVE_POINTS = 10, 400
_DOTS = {"s": 6, "linewidths": 0, "rasterized": True}

Classes = Mapping[str, tuple[Array, Array, Array]]
"""Each class has its predicted probabilities, whether each row is of that class, and the rows' weights."""


def _legend(axes: Any, labels: Sequence[str]) -> None:
    """Pass the labels explicitly, because Matplotlib drops those that it collects if they start with "_"."""
    axes.legend(axes.lines[: len(labels)], [shortened(label, 22) for label in labels], fontsize=8)


def learning_curve(metric: str, curves: Mapping[str, Sequence[float]], best: int, axes: Any) -> None:
    # The first colour is kept for the training set, so that the other sets have the same colours in every chart.
    for index, scores in enumerate(curves.values(), 0 if "train" in curves else 1):
        marker = "." if len(scores) < 20 else None
        axes.plot(range(1, len(scores) + 1), scores, color=f"C{index}", marker=marker)
    axes.axvline(best, color=MUTED, linestyle="--", linewidth=1)
    axes.set(xlabel="Round", ylabel=shortened(metric))
    axes.xaxis.get_major_locator().set_params(integer=True)
    _legend(axes, [*curves, f"best round: {best}"])


def roc(classes: Classes, axes: Any) -> None:
    for chances, truth, weights in classes.values():
        _, groups = np.unique(-chances, return_inverse=True)
        false, true = (np.cumsum([0, *np.bincount(groups, weights * side)]) for side in (~truth, truth))
        shown = np.linspace(0, len(true) - 1, _CURVE_POINTS).astype(int)
        axes.plot(false[shown] / false[-1], true[shown] / true[-1])
    _finish_square(axes, list(classes), "False positive rate", "True positive rate")


def calibration(classes: Classes, axes: Any) -> None:
    for chances, truth, weights in classes.values():
        bins = np.minimum(chances * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(int)
        predicted, observed, totals = (np.bincount(bins, weights * x) for x in (chances, truth, 1.0))
        met = totals > 0
        axes.plot(predicted[met] / totals[met], observed[met] / totals[met], marker="o", markersize=4)
    _finish_square(axes, list(classes), "Predicted probability", "Observed share")


def _finish_square(axes: Any, names: Sequence[str], across: str, up: str) -> None:
    _legend(axes, names)
    axes.plot([0, 1], [0, 1], color=MUTED, linestyle=":", linewidth=1)
    axes.set(xlabel=across, ylabel=up)


def residuals(predictions: Array, labels: Array, axes: Any) -> None:
    axes.scatter(predictions, labels - predictions, color=INK, alpha=0.3, **_DOTS)
    axes.axhline(0, color=ACCENT, linewidth=1)
    axes.set(xlabel="Prediction", ylabel="Label less prediction")


def residual_histogram(predictions: Array, labels: Array, axes: Any) -> None:
    axes.hist(labels - predictions, bins=50, color=INK)
    axes.set(xlabel="Label less prediction", ylabel="Rows")


def shap_summary(columns: Mapping[str, tuple[Array, Array]], axes: Any) -> None:
    """Plot each column's SHAP values, coloured by its values, which are NaN for categories and missing ones."""
    jitter = np.random.default_rng(0)
    for height, (values, numbers) in enumerate(columns.values()):
        known, heights = ~np.isnan(numbers), height + jitter.uniform(-0.3, 0.3, len(values))
        ascending = np.sort(numbers[known])
        ranks = sum(np.searchsorted(ascending, numbers[known], side) for side in ("left", "right"))
        axes.scatter(values[~known], heights[~known], color=MUTED, **_DOTS)
        axes.scatter(
            values[known],
            heights[known],
            c=ranks,
            cmap="coolwarm",
            vmin=0,
            vmax=2 * len(ascending) + 1,
            **_DOTS,
        )
    axes.axvline(0, color=MUTED, linewidth=1)
    axes.set_yticks(range(len(columns)), [shortened(name, 20) for name in columns])
    axes.set(xlabel="Contribution to the raw score", ylim=(len(columns) - 0.4, -0.6))


def dependence(found: Dependence, curves: Mapping[str, Array], quantity: str, axes: Any) -> None:
    values = found.values
    as_labels = found.categorical or not all(isinstance(x, int | float) or hasattr(x, "year") for x in values)
    for averages in curves.values():
        axes.plot(range(len(values)) if as_labels else values, averages, "o" if as_labels else ".-")
    if as_labels:
        labels = [shortened(x, 14) for x in values]
        axes.set_xticks(range(len(values)), labels, rotation=50, ha="right", size=8)
    if len(curves) > 1:
        _legend(axes, list(curves))
    axes.set(xlabel=shortened(found.column, 40), ylabel=shortened(quantity, 36))
