"""The inputs of an ONNX graph, and the nodes that turn the user's columns into the features of the trees."""

from collections.abc import Mapping, Sequence

import numpy as np

from dboost.model.encodings import CalendarPart, Categories, Encoding, Numbers, Statistic
from dboost.model.ensemble import Ensemble
from dboost.model.exporting.onnx.calendar_parts import calendar_part
from dboost.model.exporting.onnx.categories import CategoryTables
from dboost.model.exporting.onnx.graph import Graph, tensor

MATRIX = "features"


def graph_from_columns(ensemble: Ensemble, encodings: Sequence[Encoding]) -> tuple[Graph, str]:
    """Begin a graph. Returns it with its float64 matrix of shape (rows, features)."""
    tables, offset = CategoryTables(ensemble, encodings), ensemble.target.offset
    takes_matrix = ensemble.takes_only_numbers and not tables.as_text
    graph = Graph([*([] if takes_matrix else ensemble.inputs), *([] if offset is None else [offset])])
    if takes_matrix:
        matrix = graph.input(graph.unused_name(MATRIX), np.float64, [len(ensemble.inputs)])
        used = [name for encoding in encodings for name in encoding.columns]
        positions = ensemble.positions_of(used)
        if all(isinstance(encoding, Numbers) for encoding in encodings):
            return graph, graph.apply("Gather", matrix, graph.constant(positions or [0]), axis=1)
        inputs = {
            name: graph.apply("Gather", matrix, graph.constant(position), axis=1)
            for name, position in dict(zip(used, positions, strict=True)).items()
        }
    else:
        inputs = {x: graph.input(x, object if x in tables.as_text else np.float64) for x in ensemble.inputs}
    vectors = [_feature(graph, tables, encoding, inputs) for encoding in encodings]
    if not vectors:
        shape = graph.apply("Shape", next(iter(inputs)))
        vectors = [graph.apply("ConstantOfShape", shape, value=tensor([0.0]))]
    return graph, graph.apply("Concat", *map(graph.as_column, vectors), axis=1)


def _feature(graph: Graph, tables: CategoryTables, encoding: Encoding, inputs: Mapping[str, str]) -> str:
    if isinstance(encoding, Categories | Statistic):
        return tables.feature(graph, encoding, inputs)
    column = inputs[encoding.columns[0]]
    return calendar_part(graph, encoding, column) if isinstance(encoding, CalendarPart) else column
