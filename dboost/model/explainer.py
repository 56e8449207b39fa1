"""SHAP values, by the user's own columns."""

from collections.abc import Iterator

import numpy as np

from dboost.kernels.jit import Array
from dboost.kernels.prediction import PackedTrees
from dboost.kernels.shapley import add_contributions, expected_value
from dboost.model.ensemble import Ensemble
from dboost.model.predictor import Predictor

_GRID = 2.0**44  # The quadrature is rounded to this, because LAPACK's last bits differ between CPUs.


class Explainer:
    """Computes SHAP values. A column gets those of all its features, and half of those of a pair that it is in."""

    def __init__(self, predictor: Predictor, only_output: int | None = None) -> None:
        self.predictor, ensemble = predictor, predictor.ensemble
        self._outputs = list(range(ensemble.outputs)) if only_output is None else [only_output]
        trees = predictor.trees_of(0, ensemble.best_iteration)
        self._trees, self._have_vectors = trees, np.array([x.vectors is not None for x in ensemble.trees])
        self._cover_shares = np.concatenate([_cover_shares(tree.nodes) for tree in ensemble.trees])
        self._quadrature = _quadrature(min(int(trees["depth"].max()), len(predictor.encodings)))
        self._scale = 1 / ensemble.best_iteration if ensemble.averaged else 1.0
        expected = [expected_value(packed, own, self._cover_shares) for packed, own in self._by_output()]
        self._expected = self._scale * np.array(expected)[:, None]
        order = {name: position for position, name in enumerate(ensemble.inputs)}
        self._columns = [[order[name] for name in encoding.columns] for encoding in predictor.encodings]

    @property
    def width(self) -> int:
        """How many values each row gets."""
        return len(self._outputs) * (len(self.predictor.ensemble.inputs) + 1)

    def explain(self, matrix: Array) -> Array:
        """Return SHAP values of shape (outputs, inputs + 1, rows) for an encoded matrix. The bias is last."""
        ensemble, rows = self.predictor.ensemble, matrix.shape[1]
        values = np.zeros((len(self._outputs), len(ensemble.inputs) + 1, rows))
        values[:, -1] = self.predictor.base(matrix)[self._outputs] + self._expected
        for (packed, trees), own in zip(self._by_output(), values, strict=True):
            by_feature = np.zeros((len(self._columns), rows))
            add_contributions(matrix, packed, trees, self._cover_shares, self._quadrature, by_feature)
            for columns, gains in zip(self._columns, by_feature, strict=True):
                for column in columns:
                    own[column] += gains * (self._scale / len(columns))
        return values

    def _by_output(self) -> Iterator[tuple[PackedTrees, Array]]:
        """Yield the trees that serve each output, with that output's entry of any vector as the leaf's value."""
        packed, leaves, trees = self.predictor.packed, self.predictor.leaves, self._trees
        in_vectors = np.repeat(self._have_vectors, trees["size"])
        for output in self._outputs:
            own = trees[self._have_vectors | (trees["output"] == output)]
            if leaves is None:
                yield packed, own
            else:
                entries = leaves.vectors[leaves.of_node[: len(in_vectors)], output]
                yield (
                    packed._replace(values=np.where(in_vectors, entries, packed.values[: len(entries)])),
                    own,
                )


def output_suffixes(ensemble: Ensemble) -> list[str]:
    return [""] if ensemble.outputs == 1 else [f"_{name}" for name in ensemble.output_names]


def contribution_names(ensemble: Ensemble) -> list[str]:
    """Name the columns that a row's SHAP values have in a flat table."""
    return [
        name
        for suffix in output_suffixes(ensemble)
        for name in (*(f"contribution{suffix}_{column}" for column in ensemble.inputs), f"bias{suffix}")
    ]


def _cover_shares(nodes: Array) -> Array:
    """Return each node's share of its parent's cover. Siblings that both have no cover get a half each."""
    covers = nodes["cover"][1:].reshape(-1, 2).clip(0)
    totals = covers.sum(axis=1, keepdims=True)
    return np.append(1.0, np.divide(covers, totals, out=np.full_like(covers, 0.5), where=totals > 0))


def _quadrature(depth: int) -> Array:
    """Return Gauss-Legendre points and weights on [0, 1] that are exact for a path of `depth` features."""
    points, weights = np.polynomial.legendre.leggauss(max(1, (depth + 1) // 2))
    return np.asarray(np.rint(np.array([points + 1, weights]) / 2 * _GRID) / _GRID)
