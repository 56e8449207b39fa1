"""Collecting the parts of an ONNX graph."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from dboost.version import __version__

ML = "ai.onnx.ml"
_OPERATOR_SETS, _IR_VERSION = {"": 19, ML: 4}, 9


def tensor(values: Any, dtype: Any = None) -> TensorProto:
    return numpy_helper.from_array(np.asarray(values, dtype))


class Graph:
    """An ONNX graph that is being built. Its methods return the name of the value that they add."""

    def __init__(self, columns: Iterable[str]) -> None:
        self._taken = set(columns)
        self._nodes: list[NodeProto] = []
        self._inputs: dict[str, ValueInfoProto] = {}
        self._outputs: list[ValueInfoProto] = []

    def unused_name(self, name: str) -> str:
        """Reserve a name. All values share one namespace, in which the user's columns keep their own names."""
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def input(self, name: str, dtype: Any, width: Sequence[int] = ()) -> str:
        self._inputs[name] = _described(name, dtype, width)
        return name

    def output(self, name: str, value: str, dtype: Any, width: Sequence[int] = ()) -> None:
        name = self.unused_name(name)
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        self._outputs.append(_described(name, dtype, width))

    def apply(self, operator: str, *inputs: str, results: int = 1, **attributes: Any) -> str:
        """Add a node, and return the name of its first result."""
        names = [self.unused_name(f"{operator}_{len(self._nodes)}") for _ in range(results)]
        self._nodes.append(helper.make_node(operator, inputs, names, **attributes))
        return names[0]

    def constant(self, values: Any, dtype: Any = np.int64) -> str:
        return self.apply("Constant", value=tensor(values, dtype))

    def as_column(self, vector: str) -> str:
        return self.apply("Unsqueeze", vector, self.constant([1]))

    def serialise(self, metadata: dict[str, str]) -> bytes:
        model = helper.make_model(
            helper.make_graph(self._nodes, "dboost", list(self._inputs.values()), self._outputs),
            opset_imports=[
                helper.make_opsetid(domain, version) for domain, version in _OPERATOR_SETS.items()
            ],
            ir_version=_IR_VERSION,
            producer_name="dboost",
            producer_version=__version__,
        )
        helper.set_model_props(model, metadata)
        return bytes(model.SerializeToString())


def _described(name: str, dtype: Any, width: Sequence[int]) -> ValueInfoProto:
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), ["rows", *width]
    )
