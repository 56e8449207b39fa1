"""From another library's model to an ensemble."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from dboost.errors import ParameterError
from dboost.kernels.jit import Array
from dboost.kernels.prediction import LARGEST
from dboost.model.document import from_document, to_document
from dboost.model.encodings import Categories, Encoding, Numbers
from dboost.model.ensemble import Ensemble, Target
from dboost.model.importing.categories import CategoryColumn
from dboost.model.importing.peer_model import CategorySplit, Names, PeerModel, PeerTree, UnsupportedError
from dboost.model.links import class_count
from dboost.model.tree import TREE_NODE, Tree
from dboost.model.values import Family, keys_of_plain
from dboost.model.vocabulary import Vocabulary

_LABEL = "label"


def assemble(peer: PeerModel, names: Names, file: str) -> Ensemble:
    columns = names.features or peer.columns
    if len(set(columns)) != len(peer.columns) or len(columns) != len(peer.columns):
        raise ParameterError(f"feature_names must be {len(peer.columns)} different names, as {file} has.")
    splits = defaultdict[int, list[CategorySplit]](list, {position: [] for position in peer.categories})
    for tree in (tree for trees in peer.rounds for tree in trees):
        for node, split in tree.category_splits.items():
            splits[int(tree.columns[node])].append(split)
    categorical = {x: CategoryColumn(columns[x], peer.categories.get(x), own) for x, own in splits.items()}
    features = _Features(columns, categorical)
    rounds = tuple(tuple(map(features.convert, trees)) for trees in peer.rounds)
    ensemble = Ensemble(
        inputs={
            name: categorical[x].family if x in categorical else Family.NUMBER
            for x, name in enumerate(columns)
        },
        encodings=tuple(features.encodings),
        target=_target(peer, names),
        link=peer.link,
        base_score=peer.base_score,
        rounds=rounds,
        best_iteration=peer.best_iteration,
        history={},
        parameters=peer.parameters,
        setup={
            "categorical": sorted(columns[x] for x in categorical),
            "derived": [],
            "imported_from": peer.library,
        },
        input_types={
            name: replace(peer.input_type, holds_codes=x in categorical and peer.categories.get(x) is None)
            for x, name in enumerate(columns)
        },
    )
    return from_document(to_document(ensemble), file)  # This checks all that the kernels rely on.


def _target(peer: PeerModel, names: Names) -> Target:
    name, outputs = names.target or _LABEL, len(peer.base_score)
    if count := class_count(peer.link, outputs):
        labels = names.classes or tuple(range(count))
        if len(labels) != count or list(labels) != sorted(set(labels)):
            raise ParameterError(f"classes must be {count} different labels, in ascending order.")
        return Target(name, Vocabulary(keys_of_plain(labels), labels))
    if names.classes is not None:
        raise ParameterError("classes goes only with a classifier of one target.")
    if outputs == 1:
        return Target(name)
    if peer.parameters["objective"] not in ("squared_error", "binary"):
        raise UnsupportedError(f"several outputs under the objective {peer.parameters['objective']!r}")
    first, *others = (f"{name}[{output}]" for output in range(outputs))
    return Target(first, more_targets=tuple(others), means=(0.0,) * outputs, spreads=(1.0,) * outputs)


class _Features:
    """The encodings of a model's trees. The first are those of the columns, in their order."""

    def __init__(self, columns: Sequence[str], categorical: Mapping[int, CategoryColumn]) -> None:
        self._categorical, no_categories = categorical, Vocabulary(np.empty(0, np.uint64), ())
        self.encodings: list[Encoding] = [
            Categories((name,), no_categories, categorical[position].known)
            if position in categorical
            else Numbers((name,))
            for position, name in enumerate(columns)
        ]
        used = {id(x.encoding): x.encoding for own in categorical.values() for x in own.tests.values()}
        self._numbers = {identity: number for number, identity in enumerate(used, len(columns))}
        self.encodings += used.values()

    def convert(self, tree: PeerTree) -> Tree:
        order = _breadth_first(tree)
        nodes, is_split = np.zeros(len(order), TREE_NODE), tree.lefts[order] >= 0
        nodes["left"] = is_split * (2 * np.cumsum(is_split) - 1)
        nodes["feature"], nodes["gain"] = tree.columns[order] * is_split, tree.gains[order] * is_split
        nodes["threshold"] = np.where(is_split, tree.thresholds[order].clip(-LARGEST, LARGEST), 0)
        nodes["goes_right"][:, 0] = tree.missing_goes_right[order] & is_split
        nodes["value"], nodes["cover"] = tree.values[order], tree.covers[order]
        nodes["count"] = tree.counts[order]
        for position in np.flatnonzero(is_split & np.isin(nodes["feature"], list(self._categorical))):
            test = self._categorical[nodes["feature"][position]].tests[tree.category_splits[order[position]]]
            nodes["feature"][position], nodes["threshold"][position] = (
                self._numbers[id(test.encoding)],
                test.threshold,
            )
            nodes["goes_right"][position] = np.frombuffer(test.goes_right.to_bytes(32, "little"), "<u8")
        return Tree(nodes)


def _breadth_first(tree: PeerTree) -> Array:
    """List the nodes that the root leads to, which leaves out any that were pruned."""
    levels, count = [np.zeros(1, np.int64)], 1
    while len(splits := levels[-1][tree.lefts[levels[-1]] >= 0]):
        levels.append(np.column_stack([tree.lefts[splits], tree.rights[splits]]).ravel())
        if (count := count + len(levels[-1])) > len(tree.lefts):
            raise ValueError("a tree has a circle")
    return np.concatenate(levels)
