"""The charts that need data: how well a model does, and what moves its predictions."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from dboost.kernels.jit import Array
from dboost.learning.classes import PositiveClass, accepting_chances
from dboost.learning.objectives import objective_of
from dboost.learning.objectives.aft import FailureTime
from dboost.learning.rows import Rows
from dboost.model.dependence import is_categorical, partial_dependence
from dboost.model.ensemble import Target
from dboost.model.explainer import Explainer
from dboost.model.predictor import Predictor
from dboost.model.values import keys_of, numbers_of, take
from dboost.reports import charts, survival
from dboost.reports.canvas import Drawing
from dboost.training.scoring.evaluation import Evaluation

_EXPLAINED_ROWS = 1500
_MOST_CURVES, _EXPLAINED_COLUMNS, _DEPENDENCE_COLUMNS, _DEPENDENCE_POINTS = 6, 12, 6, 16


def _with_hard_labels(predicted: Array, chances: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Return predictions, hard labels and weights. A row with a soft label becomes one row of each class."""
    ones, zeros = np.flatnonzero(chances > 0), np.flatnonzero(chances < 1)
    rows, is_one = np.concatenate([ones, zeros]), np.arange(len(ones) + len(zeros)) < len(ones)
    return predicted[rows], is_one, weights[rows] * np.where(is_one, chances[rows], 1 - chances[rows])


def _has_both_classes(is_one: Array, weights: Array) -> bool:
    return bool(weights[is_one].any() and weights[~is_one].any())


@dataclass(frozen=True)
class DataCharts:
    """Charts a `sample` of the data. `scores` are those of all its rows, and `target` is None without labels."""

    predictor: Predictor
    name: str
    rows: int
    sample: pa.RecordBatch
    target: Target | None
    scores: Evaluation
    segment_column: str | None = None

    @cached_property
    def explained(self) -> pa.RecordBatch:
        return take(
            self.sample, np.unique(np.linspace(0, len(self.sample) - 1, _EXPLAINED_ROWS).astype(np.int64))
        )

    @cached_property
    def _response(self) -> Array:
        predictor = self.predictor
        return predictor.ensemble.respond(predictor.scores(predictor.encode(self.sample, Counter())))

    @cached_property
    def _curves(self) -> dict[str, int]:
        """The response's rows that get a curve, by name: the positive one of two classes, or the largest few.

        Of several targets, the first few get one.
        """
        ensemble = self.predictor.ensemble
        if ensemble.target.more_targets:
            return {name: index for index, name in enumerate(ensemble.target.names[:_MOST_CURVES])}
        positive = PositiveClass.of(ensemble.target, ensemble.parameters.get("positive_class")).code
        if ensemble.outputs == 1:
            code = 1 if positive is None else positive
            return {"prediction": 0} if ensemble.classes is None else {str(ensemble.classes[code]): code}
        largest = np.argsort(-self._response.mean(axis=1), kind="stable").tolist()
        largest.sort(key=lambda index: index != positive)
        return {ensemble.output_names[index]: index for index in largest[:_MOST_CURVES]}

    def quality(self) -> dict[str, Drawing]:
        """Return the charts of how well the model does, by caption."""
        target, objective = self.target, self.predictor.ensemble.parameters.get("objective")
        if target is not None and target.event is not None:
            return self._survival(target)
        if target is None or objective == "lambdarank":
            return {}
        column = self.sample[target.column]
        if target.more_targets and not self.predictor.ensemble.is_multi_label:
            return {
                f"Residuals of {name}": partial(
                    charts.residuals, self._response[index], numbers_of(self.sample[target.names[index]])
                )
                for name, index in self._curves.items()
            }
        if target.classes is None and not target.more_targets:
            predictions, labels = self._response[len(self._response) // 2], numbers_of(column)
            return {
                "Residuals": partial(charts.residuals, predictions, labels),
                "Their spread": partial(charts.residual_histogram, predictions, labels),
            }
        weights = np.ones(len(column)) if target.weight is None else numbers_of(self.sample[target.weight])
        classes = {
            name: _with_hard_labels(self._response[code], self._chances(target, code), weights)
            for name, code in self._curves.items()
        }
        mixed = {name: own for name, own in classes.items() if _has_both_classes(*own[1:])}
        curves: dict[str, Drawing] = {"ROC": partial(charts.roc, mixed)} if mixed else {}
        return curves | {"Calibration": partial(charts.calibration, classes)}

    def _chances(self, target: Target, code: int) -> Array:
        """Return each row's chance, by its label, of having this class or this one of several labels."""
        if target.classes is None:
            return numbers_of(self.sample[target.names[code]])
        column, objective = self.sample[target.column], self.predictor.ensemble.parameters.get("objective")
        if accepting_chances(target, str(objective)).soft:
            return numbers_of(column) if code else 1 - numbers_of(column)
        return np.asarray(target.classes.codes(keys_of(column)) == code, np.float64)

    def _survival(self, target: Target) -> dict[str, Drawing]:
        predictor, sample = self.predictor, self.sample
        if not isinstance(objective := objective_of(predictor.ensemble), FailureTime):
            return {}
        labels = np.stack([numbers_of(sample[name]) for name in target.label_columns])
        weights = np.ones(len(sample)) if target.weight is None else numbers_of(sample[target.weight])
        rows = Rows(labels, predictor.scores(predictor.encode(sample, Counter())), weights)
        return {survival.CAPTION: partial(survival.survival_curves, objective, rows)}

    @cached_property
    def _contributions(self) -> dict[str, Array]:
        """The SHAP values of the columns that matter most, for the first output that has a curve."""
        predictor, names = self.predictor, list(self.predictor.ensemble.inputs)
        shown = next(iter(self._curves.values()))
        explainer = Explainer(predictor, only_output=min(shown, predictor.ensemble.outputs - 1))
        slices = predictor.encode_slices(self.explained, Counter(), explainer.width)
        values = np.concatenate([explainer.explain(matrix)[0, :-1] for _, _, matrix in slices], axis=1)
        if shown == 0 and predictor.ensemble.outputs == 1 and predictor.ensemble.classes is not None:
            values = -values  # The score is the second class's.
        sizes = np.abs(values).mean(axis=1)
        return {
            names[i]: values[i] for i in np.argsort(-sizes, kind="stable")[:_EXPLAINED_COLUMNS] if sizes[i]
        }

    def shap(self) -> dict[str, Drawing]:
        def numbers(name: str) -> Array:
            cells = self.explained[name]
            return np.full(len(cells), np.nan) if is_categorical(self.predictor, name) else numbers_of(cells)

        columns = {name: (values, numbers(name)) for name, values in self._contributions.items()}
        ensemble = self.predictor.ensemble
        has_choice = ensemble.outputs > 1 or ensemble.classes is not None
        of_output = f" for {next(iter(self._curves))}" if has_choice else ""
        caption = (
            f"SHAP values{of_output}. Red is a high value, blue a low one, and grey a category or missing."
        )
        return {caption: partial(charts.shap_summary, columns)} if columns else {}

    def dependence(self) -> dict[str, Drawing]:
        drawings: dict[str, Drawing] = {}
        ensemble, target = self.predictor.ensemble, self.predictor.ensemble.target
        has_chances = ensemble.classes is not None or ensemble.is_multi_label
        quantity = "Mean probability" if has_chances else "Mean prediction"
        if (
            is_scaled := bool(target.more_targets) and not has_chances
        ):  # Targets of any scales share one axis.
            quantity = "Standard deviations from the mean"
        for name in list(self._contributions)[:_DEPENDENCE_COLUMNS]:
            found = partial_dependence(self.predictor, self.explained, name, _DEPENDENCE_POINTS)
            if found.values:
                averages = found.averages.reshape(len(found.values), -1)
                if is_scaled:
                    averages = (averages - np.array(target.means)) / np.array(target.spreads)
                curves = {label: averages[:, index] for label, index in self._curves.items()}
                drawings[name] = partial(charts.dependence, found, curves, quantity)
        return drawings
