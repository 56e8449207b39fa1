"""Scoring batches of rows."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from dboost.kernels.jit import Array
from dboost.kernels.prediction import BLOCK, STEP, TREE, add_trees
from dboost.model.ensemble import Ensemble


class Predictor:
    """An ensemble's trees, laid out for the kernel. Threads can share one."""

    def __init__(self, ensemble: Ensemble) -> None:
        self.ensemble = ensemble
        trees = [tree for trees in ensemble.rounds for tree in trees]
        nodes = np.concatenate([tree.nodes for tree in trees])
        sizes = [len(tree.nodes) for tree in trees]
        roots = np.cumsum([0, *sizes[:-1]])
        is_split = nodes["left"] > 0
        used, features = np.unique(nodes["feature"] * is_split, return_inverse=True)
        self.encodings = [ensemble.encodings[feature] for feature in used]
        on_categories = is_split & np.array([encoding.categorical for encoding in self.encodings])[features]
        on_numbers = is_split & ~on_categories

        self._steps = np.empty(len(nodes), STEP)
        self._steps["threshold"] = np.where(on_numbers, nodes["threshold"], np.inf)
        self._steps["position"] = (2 * features + (on_numbers & (nodes["goes_right"][:, 0] & 1 == 1))) * BLOCK
        self._steps["left"] = np.where(
            is_split, nodes["left"] + np.repeat(roots, sizes), np.arange(len(nodes))
        )
        self._goes_right = nodes["goes_right"] * on_categories[:, None]
        self._values = nodes["value"].copy()
        self._trees = np.empty(len(trees), TREE)
        self._trees["root"] = roots
        self._trees["depth"] = [tree.depth for tree in trees]
        self._trees["output"] = np.arange(len(trees)) % ensemble.outputs
        self._trees["has_categories"] = np.maximum.reduceat(on_categories, roots)

    @property
    def columns(self) -> list[str]:
        """The columns that the trees use."""
        return list(dict.fromkeys(column for encoding in self.encodings for column in encoding.columns))

    def encode(self, batch: pa.RecordBatch, unseen: Counter[str]) -> Array:
        """The (features, rows) matrix that the trees split on. Counts new categories in `unseen`."""
        matrix = np.empty((len(self.encodings), batch.num_rows))
        for encoding, out in zip(self.encodings, matrix, strict=True):
            if count := encoding.encode(batch, out):
                unseen[encoding.columns[0]] += count
        return matrix

    def scores(self, matrix: Array) -> Array:
        """Shape (outputs, rows), at the best round."""
        return self._add(matrix, self._base(matrix), 0, self.ensemble.best_iteration)

    def staged_scores(self, matrix: Array) -> Iterator[Array]:
        scores = self._base(matrix)
        for done in range(len(self.ensemble.rounds)):
            yield self._add(matrix, scores, done, done + 1).copy()

    def _base(self, matrix: Array) -> Array:
        return np.repeat(self.ensemble.base_score[:, None], matrix.shape[1], axis=1)

    def _add(self, matrix: Array, scores: Array, first_round: int, stop_round: int) -> Array:
        outputs = self.ensemble.outputs
        trees = self._trees[first_round * outputs : stop_round * outputs]
        add_trees(matrix, trees, self._steps, self._goes_right, self._values, scores)
        return scores
