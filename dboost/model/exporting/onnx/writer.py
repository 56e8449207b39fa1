"""A model as an ONNX graph: from columns to features, to scores, to predictions."""

import json
from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from dboost.model.encodings import CalendarPart
from dboost.model.ensemble import Ensemble
from dboost.model.exporting.encoded_input import encoded_names, on_ranks
from dboost.model.exporting.obstacles import category_values, common_obstacles, refuse
from dboost.model.exporting.onnx.calendar_parts import calendar_part
from dboost.model.exporting.onnx.graph import ML, Graph, tensor
from dboost.model.exporting.onnx.trees import CODE_SHIFT, tree_attributes
from dboost.model.exporting.tree_sum import Feature, tree_sum
from dboost.model.values import Family

_MATRIX = "features"


def write_onnx(ensemble: Ensemble, encoded: bool) -> bytes:
    model, offset = tree_sum(ensemble), ensemble.target.offset
    names = encoded_names(ensemble) if encoded else list(ensemble.inputs)
    takes_matrix = encoded or ensemble.takes_only_numbers
    graph = Graph([*([] if takes_matrix else names), *([] if offset is None else [offset])])
    if encoded:
        model = on_ranks(model)
        ranks = graph.input(graph.unused_name(_MATRIX), np.float32, [len(names)])
        features = graph.apply("Cast", ranks, to=TensorProto.DOUBLE)
    else:
        refuse("ONNX", common_obstacles(ensemble, model.features))
        features = (_from_matrix if takes_matrix else _from_columns)(graph, ensemble, model.features)
    if any(shifts := [CODE_SHIFT * feature.encoding.categorical for feature in model.features]):
        features = graph.apply("Add", features, graph.constant(shifts, np.float64))
    base_score = graph.constant(ensemble.base_score, np.float64)
    sums = graph.apply(
        "TreeEnsembleRegressor", features, domain=ML, **tree_attributes(model, ensemble.outputs)
    )
    scores = graph.apply("Add", graph.apply("Cast", sums, to=TensorProto.DOUBLE), base_score)
    if offset is not None:
        scores = graph.apply("Add", scores, _as_column(graph, graph.input(offset, np.float64)))
    _add_outputs(graph, ensemble, scores)
    metadata = {"feature_names": json.dumps(names)}
    if ensemble.classes is not None:
        metadata["classes"] = json.dumps(ensemble.classes.tolist())
    if ensemble.target.more_targets:
        metadata["targets"] = json.dumps(ensemble.target.names)
    return graph.serialise(metadata)


def _from_matrix(graph: Graph, ensemble: Ensemble, features: Sequence[Feature]) -> str:
    matrix = graph.input(graph.unused_name(_MATRIX), np.float64, [len(ensemble.inputs)])
    positions = ensemble.positions_of(feature.column for feature in features)
    if not any(feature.encoding.categorical for feature in features):
        return graph.apply("Gather", matrix, graph.constant(positions or [0]), axis=1)
    columns = [graph.apply("Gather", matrix, graph.constant(position), axis=1) for position in positions]
    return _stacked(graph, ensemble, features, columns)


def _from_columns(graph: Graph, ensemble: Ensemble, features: Sequence[Feature]) -> str:
    for name, family in ensemble.inputs.items():
        graph.input(name, object if family is Family.TEXT else np.float64)
    if not features:
        shape = graph.apply("Shape", next(iter(ensemble.inputs)))
        return _as_column(graph, graph.apply("ConstantOfShape", shape, value=tensor([0.0])))
    return _stacked(graph, ensemble, features, [feature.column for feature in features])


def _stacked(graph: Graph, ensemble: Ensemble, features: Sequence[Feature], columns: Sequence[str]) -> str:
    vectors = [_encoded(graph, ensemble, x, column) for x, column in zip(features, columns, strict=True)]
    return graph.apply("Concat", *(_as_column(graph, vector) for vector in vectors), axis=1)


def _encoded(graph: Graph, ensemble: Ensemble, feature: Feature, column: str) -> str:
    if isinstance(feature.encoding, CalendarPart):
        return calendar_part(graph, feature.encoding, column)
    return _codes(graph, ensemble, feature, column) if feature.encoding.categorical else column


def _codes(graph: Graph, ensemble: Ensemble, feature: Feature, column: str) -> str:
    dtype = object if ensemble.inputs[feature.column] is Family.TEXT else np.float64
    return graph.apply(
        "LabelEncoder",
        column,
        domain=ML,
        keys_tensor=tensor(category_values(ensemble, feature), dtype),
        values_tensor=tensor(range(feature.categories), np.float64),
        default_tensor=tensor([np.nan]),
    )


def _as_column(graph: Graph, vector: str) -> str:
    return graph.apply("Unsqueeze", vector, graph.constant([1]))


def _add_outputs(graph: Graph, ensemble: Ensemble, scores: str) -> None:
    responses = _respond(graph, ensemble, scores)
    if (classes := ensemble.classes) is not None:
        best = graph.apply("ArgMax", responses, axis=1, keepdims=0)
        graph.output("label", graph.apply("Gather", graph.constant(classes, None), best), classes.dtype)
        graph.output("probabilities", responses, np.float64, [len(classes)])
    elif ensemble.is_multi_label:
        is_one = graph.apply("Greater", scores, graph.constant(0.0, np.float64))
        graph.output("label", graph.apply("Cast", is_one, to=TensorProto.INT64), np.int64, [ensemble.outputs])
        graph.output("probabilities", responses, np.float64, [ensemble.outputs])
    elif ensemble.outputs == 1:
        graph.output("prediction", graph.apply("Squeeze", responses, graph.constant([1])), np.float64)
    else:
        graph.output("prediction", responses, np.float64, [ensemble.outputs])


def _respond(graph: Graph, ensemble: Ensemble, scores: str) -> str:
    """Apply the inverse link, as `INVERSE_LINKS` does, to scores of shape (rows, outputs)."""
    link = ensemble.link
    if link == "identity":
        return scores
    if link == "log":
        return graph.apply("Exp", scores)
    if ensemble.is_multi_label:  # ONNX Runtime's Sigmoid loses the digits of small chances.
        odds_against = graph.apply("Exp", graph.apply("Neg", scores))
        return graph.apply("Reciprocal", graph.apply("Add", odds_against, graph.constant(1.0, np.float64)))
    if link == "sorted":
        return graph.apply("TopK", scores, graph.constant([ensemble.outputs]), results=2, largest=0)
    if link == "half_logit":
        scores = graph.apply("Add", scores, scores)
    if link != "softmax":
        scores = graph.apply("Concat", graph.apply("Sub", scores, scores), scores, axis=1)
    return graph.apply("Softmax", scores, axis=1)
