"""The parts of a date as nodes of an ONNX graph, from seconds since 1970 in UTC."""

from dataclasses import dataclass

import numpy as np
from onnx import TensorProto

from dboost.model.calendar_parts import LARGEST_SECONDS, PARTS, clock_at
from dboost.model.encodings import CalendarPart
from dboost.model.exporting.onnx.graph import Graph
from dboost.model.zones import Zone


@dataclass(frozen=True)
class _Integers:
    """An int64 vector in a graph. Python's operators add nodes, and mean what they do in NumPy."""

    graph: Graph
    name: str

    def _apply(self, operator: str, other: "_Integers | int") -> "_Integers":
        operand = other.name if isinstance(other, _Integers) else self.graph.constant(other)
        return _Integers(self.graph, self.graph.apply(operator, self.name, operand))

    def __add__(self, other: "_Integers | int") -> "_Integers":
        return self._apply("Add", other)

    def __sub__(self, other: "_Integers | int") -> "_Integers":
        return self._apply("Sub", other)

    def __mul__(self, other: int) -> "_Integers":
        return self._apply("Mul", other)

    def __floordiv__(self, other: int) -> "_Integers":
        """ONNX divides towards zero, so the remainder is taken off first."""
        return (self - self._apply("Mod", other))._apply("Div", other)

    def look_up(self, table: list[int]) -> "_Integers":
        return _Integers(self.graph, self.graph.apply("Gather", self.graph.constant(table), self.name))


def calendar_part(graph: Graph, encoding: CalendarPart, seconds: str) -> str:
    """Add the nodes that do what `CalendarPart.encode` does, to a float64 vector."""
    is_present = graph.apply("Equal", seconds, seconds)
    known = graph.apply("Where", is_present, seconds, graph.constant(0.0, np.float64))
    limits = (graph.constant(limit, np.float64) for limit in (-LARGEST_SECONDS, LARGEST_SECONDS))
    whole = _floor(graph, graph.apply("Clip", known, *limits))
    part = PARTS[encoding.part](clock_at(whole + _offsets_at(encoding.zone, whole)))
    return graph.apply("Where", is_present, graph.apply("Cast", part.name, to=TensorProto.DOUBLE), seconds)


def _is_less(graph: Graph, first: str, second: str) -> _Integers:
    return _Integers(graph, graph.apply("Cast", graph.apply("Less", first, second), to=TensorProto.INT64))


def _floor(graph: Graph, numbers: str) -> _Integers:
    truncated = graph.apply("Cast", numbers, to=TensorProto.INT64)
    was_raised = _is_less(graph, numbers, graph.apply("Cast", truncated, to=TensorProto.DOUBLE))
    return _Integers(graph, truncated) - was_raised


def _offsets_at(zone: Zone, seconds: _Integers) -> _Integers | int:
    """Count the changes up to each second by a binary search, which finds one bit of the count in each step."""
    if not zone.changes:
        return zone.offsets[0]
    graph, bits, found = seconds.graph, len(zone.changes).bit_length(), seconds * 0
    changes = [*zone.changes, *[np.iinfo(np.int64).max] * (2**bits - len(zone.changes))]
    for step in (2**bit for bit in reversed(range(bits))):
        middles = found.look_up(changes[step - 1 :: 2 * step])
        found = found * 2 + 1 - _is_less(graph, seconds.name, middles.name)
    return found.look_up(list(zone.offsets))
