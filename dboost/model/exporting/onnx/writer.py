"""A model as an ONNX graph: from columns to features, to scores, to predictions."""

import json

import numpy as np
from onnx import TensorProto

from dboost.errors import ModelError
from dboost.model.ensemble import Ensemble
from dboost.model.exporting.encoded_input import encoded_names, on_ranks
from dboost.model.exporting.onnx.features import MATRIX, graph_from_columns
from dboost.model.exporting.onnx.graph import ML, Graph
from dboost.model.exporting.onnx.trees import CODE_SHIFT, tree_attributes
from dboost.model.exporting.tree_sum import tree_sum
from dboost.model.links import MULTI_LABEL, RATE

_MOST_LEAF_VALUES = 10**8  # Each takes about 20 bytes.


def write_onnx(ensemble: Ensemble, encoded: bool) -> bytes:
    model, offset = tree_sum(ensemble, keeps_vectors=True), ensemble.target.offset
    if sum(tree.vectors.size for tree in model.trees if tree.vectors is not None) > _MOST_LEAF_VALUES:
        raise ModelError(f"The leaves hold over {_MOST_LEAF_VALUES:,} values, and an ONNX file at most 2 GB.")
    names = encoded_names(ensemble) if encoded else list(ensemble.inputs)
    if encoded:
        model, graph = on_ranks(model), Graph([] if offset is None else [offset])
        ranks = graph.input(graph.unused_name(MATRIX), np.float32, [len(names)])
        features = graph.apply("Cast", ranks, to=TensorProto.DOUBLE)
    else:
        graph, features = graph_from_columns(ensemble, [feature.encoding for feature in model.features])
    if any(shifts := [CODE_SHIFT * feature.encoding.categorical for feature in model.features]):
        features = graph.apply("Add", features, graph.constant(shifts, np.float64))
    base_score = graph.constant(ensemble.base_score, np.float64)
    sums = graph.apply(
        "TreeEnsembleRegressor", features, domain=ML, **tree_attributes(model, ensemble.outputs)
    )
    scores = graph.apply("Add", graph.apply("Cast", sums, to=TensorProto.DOUBLE), base_score)
    if offset is not None:
        scores = graph.apply("Add", scores, graph.as_column(graph.input(offset, np.float64)))
    _add_outputs(graph, ensemble, scores)
    metadata = {"feature_names": json.dumps(names)}
    if ensemble.classes is not None:
        metadata["classes"] = json.dumps(ensemble.classes.tolist())
    if ensemble.target.more_targets:
        metadata["targets"] = json.dumps(ensemble.target.names)
    return graph.serialise(metadata)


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
    if link in (MULTI_LABEL, RATE):  # ONNX Runtime's Sigmoid loses the digits of small chances.
        odds_against = graph.apply("Exp", graph.apply("Neg", scores))
        return graph.apply("Reciprocal", graph.apply("Add", odds_against, graph.constant(1.0, np.float64)))
    if link == "sorted":
        return graph.apply("TopK", scores, graph.constant([ensemble.outputs]), results=2, largest=0)
    if link == "half_logit":
        scores = graph.apply("Add", scores, scores)
    if link != "softmax":
        scores = graph.apply("Concat", graph.apply("Sub", scores, scores), scores, axis=1)
    return graph.apply("Softmax", scores, axis=1)
