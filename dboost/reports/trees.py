"""One tree, as text and as a picture."""

from bisect import bisect_right
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import accumulate, count
from typing import Any

from dboost.errors import ParameterError
from dboost.model.ensemble import Ensemble
from dboost.reports.canvas import INK, MUTED, render
from dboost.reports.text import condition, printable, shortened
from dboost.storage.outputs.files import output_location, write_whole

_PICTURE_KINDS = ("svg", "png", "pdf")
_LEVEL_INCHES, _LEAF_INCHES = 2.7, 0.42
_MOST_DRAWN_LEVELS = 8


class TreeView:
    """One of a model's trees. It prints as text, and a notebook draws it."""

    def __init__(self, ensemble: Ensemble, index: int) -> None:
        *firsts, trees = accumulate(map(len, ensemble.rounds), initial=0)
        if not hasattr(index, "__index__") or not -trees <= index < trees:
            raise ParameterError(f"The model has the trees 0 to {trees - 1}, and no tree {index!r}.")
        self._ensemble, number = ensemble, index % trees
        round_index = bisect_right(firsts, number) - 1
        output = number - firsts[round_index]
        tree = ensemble.rounds[round_index][output]
        self.vectors = tree.vectors
        """Any vector leaves, with a line for each leaf in the order of `nodes`, and a column for each output."""
        self.nodes = tree.nodes
        """The nodes are in breadth-first order, with the fields that docs/model-format.md describes."""
        served = printable(ensemble.output_names[output]) if tree.vectors is None else "all outputs"
        of_output = f", for {served}" * (ensemble.outputs > 1)
        self.title = f"Tree {number} (round {round_index + 1}{of_output})"

    def __repr__(self) -> str:
        return "\n".join([self.title, *self._lines()])

    def _repr_svg_(self) -> str | None:
        return self.picture().decode() if find_spec("matplotlib") else None

    def picture(self, depth: int = 4, format: str = "svg") -> bytes:
        """Draw the first `depth` levels of splits, as "svg", "png" or "pdf"."""
        if format not in _PICTURE_KINDS or not 1 <= depth <= _MOST_DRAWN_LEVELS:
            raise ParameterError(
                f"A tree is drawn as {', '.join(_PICTURE_KINDS)}, to a depth from 1 to {_MOST_DRAWN_LEVELS}."
            )
        positions = self._positions(depth)
        levels, leaves = (max(axis) + 1 for axis in zip(*positions.values(), strict=True))
        size = levels * _LEVEL_INCHES, (leaves + 0.5) * _LEAF_INCHES
        return render(lambda axes: self._draw(axes, positions, levels, leaves), size, format)

    def draw(self, path: Any, depth: int = 4) -> None:
        """Write the picture to a file, whose suffix says its format."""
        location = output_location(path, None)
        write_whole(location, self.picture(depth, str(path).rpartition(".")[2].lower()))

    def _lines(self) -> Iterator[str]:
        waiting = [(0, "", "")]
        while waiting:
            index, branch, indent = waiting.pop()
            node = self.nodes[index]
            if left := int(node["left"]):
                facts = f"{_size(node)}, gain {node['gain']:.4g}"
                yield f"{branch}{condition(self._ensemble, node)}  ({facts})"
                waiting += [
                    (left + 1, f"{indent}`- no: ", f"{indent}   "),
                    (left, f"{indent}|- yes: ", f"{indent}|  "),
                ]
            else:
                yield f"{branch}{self._value(index, 6)}  ({_size(node)})"

    def _value(self, index: int, digits: int) -> str:
        """Spell a leaf's value, or the largest entry of its vector."""
        if self.vectors is None:
            return f"{self.nodes['value'][index]:+.{digits}g}"
        vector = self.vectors[(self.nodes["left"][:index] == 0).sum()]
        name = printable(self._ensemble.output_names[output := abs(vector).argmax()])
        return f"{vector[output]:+.{digits}g} for {shortened(name, 20)}, ..."

    def _positions(self, depth: int) -> dict[int, tuple[int, float]]:
        """Return each drawn node's level, and its height counted in leaves."""
        positions, heights = {}, count()

        def place(index: int, level: int) -> float:
            left = int(self.nodes["left"][index])
            is_open = left and level < depth
            height = (place(left, level + 1) + place(left + 1, level + 1)) / 2 if is_open else next(heights)
            positions[index] = level, height
            return height

        place(0, 0)
        return positions

    def _draw(self, axes: Any, positions: dict[int, tuple[int, float]], levels: float, leaves: float) -> None:
        axes.set(xlim=(-0.02, levels), ylim=(leaves - 0.3, -0.7))
        axes.axis("off")
        for index, (level, height) in positions.items():
            node = self.nodes[index]
            left, rows = int(node["left"]), _size(node)
            for child, answer in ((left, "yes"), (left + 1, "no")) if left and left in positions else ():
                bend, end = level + 0.85, positions[child][1]
                axes.plot([level + 0.1, bend, bend, level + 1], [height, height, end, end], color=MUTED, lw=1)
                axes.annotate(answer, (bend, end), (2, 2), textcoords="offset points", color=MUTED, size=7)
            text = shortened(condition(self._ensemble, node), 34) if left else self._value(index, 4)
            below = ", splits further" * (left > 0 and left not in positions)
            box = {"boxstyle": "round", "fc": "#e8f1f8" if left else "white", "ec": INK}
            label = axes.text(level, height, f"{text}\n{rows}{below}", va="center", size=8, bbox=box)
            label.set_in_layout(False)


def _size(node: Any) -> str:
    """A tree from XGBoost has no counts."""
    return f"cover {node['cover']:.4g}" if node["cover"] and not node["count"] else f"{node['count']:,} rows"
