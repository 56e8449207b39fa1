"""A fitted model, as users hold it."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from numbers import Integral
from typing import Any, cast

import numpy as np

from dboost.api.features import batches_of, open_features
from dboost.api.local_prediction import RowFunction
from dboost.api.matrix_prediction import score_matrix
from dboost.api.prediction_threads import thread_limit
from dboost.api.selection import open_selected
from dboost.api.shap_plots import shap_explanation
from dboost.api.survival import as_times
from dboost.errors import ModelError, ParameterError, suggestion
from dboost.kernels.jit import Array
from dboost.learning.objectives import objective_of
from dboost.learning.objectives.aft import FailureTime
from dboost.model.dependence import Dependence, partial_dependence
from dboost.model.ensemble import Ensemble, History, by_row
from dboost.model.explainer import Explainer, contribution_names
from dboost.model.exporting import RankEncoder, export_bytes, with_sparse_inputs
from dboost.model.importance import importances
from dboost.model.importing import Names
from dboost.model.mappings import MappingEncoder, as_mappings
from dboost.model.origin import Origin
from dboost.model.predictor import Predictor
from dboost.model.unseen import add_unseen
from dboost.params import RowParams, RuntimeParams, split_keywords
from dboost.reports.trees import TreeView
from dboost.runtime.session import Session
from dboost.storage.locations import Location
from dboost.storage.models import load_model, save_model
from dboost.storage.outputs.files import output_location, write_whole
from dboost.storage.outputs.footprint import Footprint
from dboost.storage.sources.csv.options import Expected
from dboost.training.scoring.row_sample import sample_rows

Path = str | os.PathLike[str]
StorageOptions = Mapping[str, Any] | None


class Model:
    """A fitted model, which `dboost.train` and `dboost.load` return.

    Its methods take any data that `train` takes, match columns by name, and return NumPy arrays. The columns of
    a 2-D array are taken in the order of `feature_names`. The `predict` methods, `contributions` and `encode` also
    take a mapping or a Series as one row, and a list of those as several. Given a Dask DataFrame or array,
    `predict`, `predict_proba`, `predict_raw`, `predict_survival` and `contributions` return a lazy collection.

    The methods take `n_threads`, `csv_options` and a URL's `storage_options` as keywords. With `where` or
    `version`, the result has an entry for each row that those choose.
    """

    def __init__(self, ensemble: Ensemble, timings: Mapping[str, float] | None = None) -> None:
        self.ensemble = ensemble
        self.timings = dict(timings or {})
        """The seconds that each phase of the fit took. They are not saved with the model."""
        self.files: list[str] = []
        """The file that the model was loaded from, if any. No job that uses the model removes it."""
        self.unseen_categories = Counter[str]()
        """How many values of each column were new categories, in all that this object has predicted here."""

    def __repr__(self) -> str:
        objective, features = self.parameters.get("objective"), len(self.ensemble.inputs)
        return f"<dboost.Model: {objective}, {self.best_iteration} rounds, {features} features>"

    def __reduce__(self) -> tuple[type, tuple[Ensemble]]:
        return Model, (self.ensemble,)

    @property
    def classes(self) -> Array | None:
        """The labels of a classifier in ascending order, or None for other models."""
        return self.ensemble.classes

    @property
    def target_names(self) -> list[str]:
        """The columns that the model predicts, in the order of its outputs."""
        return self.ensemble.target.names

    @property
    def feature_names(self) -> list[str]:
        return list(self.ensemble.inputs)

    @property
    def best_iteration(self) -> int:
        """How many rounds prediction uses: the best round, counted from 1, after early stopping, else all."""
        return self.ensemble.best_iteration

    @property
    def history(self) -> History:
        """Scores after each round, such as ``history["valid"]["auc"]``."""
        return self.ensemble.history

    @property
    def parameters(self) -> Mapping[str, Any]:
        return self.ensemble.parameters

    @property
    def sample_shares(self) -> dict[int, float]:
        """The share of the rows in the trees' copied samples, by the round from which it held, as ``{1: 0.05}``.

        This is empty if the last fit had no such samples.
        """
        runs = groupby(self.ensemble.samples, key=lambda sample: sample.share)
        return {next(samples).first_round: share for share, samples in runs}

    @property
    def origin(self) -> Origin | None:
        """The training data's rows, fingerprint, filters and version, and the libraries that trained on it."""
        return self.ensemble.origin

    def predict(self, data: Any, **options: Any) -> Array:
        """Return predicted values, or class labels in the form that training was given them.

        With several targets the shape is (rows, targets), and labels of 0 and 1 are predicted as 0 or 1.
        """
        return self._predict(data, self.ensemble.decide, options)

    def predict_proba(self, data: Any, **options: Any) -> Array:
        """Return probabilities of shape (rows, classes), in the order of `classes`.

        With several labels of 0 and 1 the shape is (rows, targets), and each entry is the chance of 1.
        """
        self._require_classes("predict")
        return self._predict(data, self._probabilities, options)

    def predict_raw(self, data: Any, **options: Any) -> Array:
        """Return the scores before the link, of shape (rows,), or (rows, outputs) if there are several outputs."""
        return self._predict(data, by_row, options)

    def predict_survival(self, data: Any, times: Any, **options: Any) -> Array:
        """Return each row's chance to have had no event up to each of the `times`, of shape (rows, times)."""
        if not isinstance(objective := objective_of(self.ensemble), FailureTime):
            raise ModelError("Only a model of the objective aft has survival curves. Train one with event=.")
        predictor, wanted = self._predictor, as_times(times, self.ensemble.target)
        return self._apply(
            lambda x: objective.survival(wanted, predictor.scores(x)), len(wanted), wanted, data, options
        )

    def staged_predict(self, data: Any, **options: Any) -> Iterator[Array]:
        """Yield what `predict` would give after each round that was trained."""
        return map(self.ensemble.decide, self._staged_scores(data, options))

    def staged_predict_proba(self, data: Any, **options: Any) -> Iterator[Array]:
        """Yield what `predict_proba` would give after each round that was trained."""
        self._require_classes("staged_predict")
        return map(self._probabilities, self._staged_scores(data, options))

    def contributions(self, data: Any, **options: Any) -> Array:
        """Return the exact SHAP values of `feature_names`, and then the bias. They sum to `predict_raw`.

        The shape is (rows, features + 1), or (rows, outputs, features + 1) if there are several outputs.
        """
        explainer, names = self._explainer, contribution_names(self.ensemble)

        def compute(matrix: Array) -> Array:
            values = explainer.explain(matrix).transpose(2, 0, 1)
            return np.ascontiguousarray(values[:, 0] if values.shape[1] == 1 else values)

        return self._apply(compute, explainer.width, names, data, options)

    def explanation(self, data: Any, **options: Any) -> Any:
        """Return the contributions and the rows' values as a `shap.Explanation`, which shap's plots take."""
        columns = list(dict.fromkeys([*self.feature_names, *self._predictor.columns]))
        batches = batches_of(self.ensemble, data, columns, options)
        return shap_explanation(self._explainer, batches)

    def partial_dependence(
        self,
        data: Any,
        column: str,
        *,
        points: int = 20,
        rows: int = 2000,
        client: Any = None,
        **parameters: Any,
    ) -> Dependence:
        """Return the mean prediction with `column` set to each of at most `points` of its values.

        The mean is over about `rows` rows, which are drawn where the data is, as `dboost.evaluate` would run.
        """
        runtime, _ = split_keywords(parameters, RuntimeParams, RowParams, also=("points", "rows", "client"))
        if column not in self.ensemble.inputs:
            raise ParameterError(
                f"The model has no feature {column!r}.{suggestion(column, self.feature_names)}"
            )
        if not all(isinstance(x, Integral) and int(x) > 0 for x in (points, rows)):
            raise ParameterError("points and rows must be whole numbers from 1.")
        with Session(client, runtime, Expected.of(self.ensemble)) as session:
            source = open_features(self.ensemble, data, open_selected(parameters, session))
            sample = sample_rows(session.runner, source, [*self._predictor.columns, column], rows)
        return partial_dependence(self._predictor, sample, column, points)

    def feature_importances(self, kind: str = "gain") -> dict[str, float]:
        """Return each column's total "gain", total "cover", or "count" of splits."""
        return importances(self.ensemble, kind)

    def tree(self, index: int) -> TreeView:
        """Return one tree. Trees count from 0, round by round, and then by any output that they are for."""
        return TreeView(self.ensemble, index)

    def save(self, path: Path, storage_options: StorageOptions = None) -> None:
        """Write the model as JSON. The file appears whole or not at all."""
        save_model(self.ensemble, output_location(path, storage_options))

    def export(
        self,
        path: Path,
        format: str,
        *,
        encoded: bool = False,
        sparse: bool | None = None,
        storage_options: StorageOptions = None,
    ) -> None:
        """Write the model as "xgboost" JSON or as "onnx", or raise `ModelError` if it would predict differently.

        With `encoded`, the file takes what `encode` gives in place of the columns, and can hold every feature.
        `sparse` says whether XGBoost will be given sparse matrices, by default if training was.
        """
        Footprint(self.files).check_output(location := output_location(path, storage_options))
        ensemble = self.ensemble if sparse is None else with_sparse_inputs(self.ensemble, sparse)
        write_whole(location, export_bytes(ensemble, format, encoded))

    def encode(self, data: Any, **options: Any) -> Array:
        """Return the float32 input, of shape (rows, features), of a model that was exported with `encoded`."""
        return np.concatenate(list(map(self._rank_encoder.encode, self._encoded_matrices(data, options))))

    def _repr_html_(self) -> str:
        from dboost.reports.pages import summary_html

        return summary_html(self.ensemble)

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self.ensemble)

    @cached_property
    def _explainer(self) -> Explainer:
        return Explainer(self._predictor)

    @cached_property
    def _mapping_encoder(self) -> MappingEncoder:
        return MappingEncoder(self._predictor)

    @cached_property
    def _rank_encoder(self) -> RankEncoder:
        return RankEncoder(self._predictor)

    def _require_classes(self, instead: str) -> None:
        if self.ensemble.target.classes is None and not self.ensemble.is_multi_label:
            raise ModelError(f"This model predicts values, not classes. Use {instead}.")

    def _probabilities(self, scores: Array) -> Array:
        return by_row(self.ensemble.respond(scores))

    def _staged_scores(self, data: Any, options: Mapping[str, Any]) -> Iterator[Array]:
        return self._predictor.staged_scores(np.hstack(list(self._encoded_matrices(data, options))))

    def _encoded_matrices(self, data: Any, options: Mapping[str, Any]) -> Iterator[Array]:
        """Yield what `Predictor.encode` gives for any data, in at least one part."""
        if (matrix := self._encode_mappings(data, options)) is not None:
            yield matrix
            return
        predictor, unseen = self._predictor, Counter[str]()
        yield predictor.no_rows
        for batch in batches_of(self.ensemble, data, predictor.columns, options):
            yield predictor.encode(batch, unseen)
        add_unseen(self.unseen_categories, unseen)

    def _encode_mappings(self, data: Any, options: Mapping[str, Any]) -> Array | None:
        """Encode rows that are given as mappings. Any other data gives None."""
        if (rows := as_mappings(data)) is None:
            return None
        if options:
            thread_limit(options)
            if _selects_rows(options):
                raise ParameterError("where and version choose rows of a table, and not of mappings.")
        matrix = self._mapping_encoder.encode(rows, unseen := Counter[str]())
        add_unseen(self.unseen_categories, unseen)
        return matrix

    def _predict(self, data: Any, finish: Callable[[Array], Array], options: Mapping[str, Any]) -> Array:
        predictor, ensemble = self._predictor, self.ensemble
        if (matrix := self._encode_mappings(data, options)) is not None:
            return finish(predictor.scores(matrix))
        threads, result = thread_limit(options), None
        if not _selects_rows(options):
            result = score_matrix(predictor, data, finish, threads)
        if result is None:
            names = ensemble.target.names if ensemble.target.more_targets else ensemble.classes
            result = self._apply(
                lambda x: finish(predictor.scores(x)), ensemble.outputs, names, data, options
            )
        return result

    def _apply(
        self, compute: Callable[[Array], Array], width: int, names: Any, data: Any, options: Mapping[str, Any]
    ) -> Array:
        """Apply a function of the encoded features to any data. `RowFunction` explains the arguments."""
        if (matrix := self._encode_mappings(data, options)) is not None:
            return compute(matrix)
        function = RowFunction(self._predictor, compute, width, names, self.unseen_categories)
        return cast(Array, function(data, options))


def _selects_rows(options: Mapping[str, Any]) -> bool:
    return options.get("where") is not None or options.get("version") is not None


def as_model(model: Model | Path, storage_options: StorageOptions) -> Model:
    if not isinstance(model, Model | str | os.PathLike):
        raise ParameterError(
            f"model must be a dboost.Model or the path of one, not a {type(model).__name__}."
        )
    return model if isinstance(model, Model) else load(model, storage_options)


def load(
    path: Path,
    storage_options: StorageOptions = None,
    *,
    feature_names: Sequence[str] | None = None,
    target: str | None = None,
    classes: Sequence[Any] | None = None,
) -> Model:
    """Read a model that `Model.save` wrote, or XGBoost's JSON, or LightGBM's text.

    The keywords supply what the files of those libraries lack: the columns' names in the model's order, the name
    of the label's column, and the labels that the class numbers stand for, in ascending order.
    """
    names = Names.of(feature_names, target, classes)
    model = Model(load_model(output_location(path, storage_options), names))
    model.files.append(Location.parse(os.fspath(path), storage_options).name)
    return model
