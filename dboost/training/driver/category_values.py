"""Adding to a finished model the categories that its target statistics know only by their keys."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dboost.errors import DataError
from dboost.model.encodings import Encoding, Statistic, combine_keys
from dboost.model.ensemble import Ensemble
from dboost.model.values import json_values
from dboost.model.vocabulary import Vocabulary
from dboost.training.driver.preparation import Preparation
from dboost.training.protocol.bin_layout import BinLayout
from dboost.training.protocol.runner import Runner
from dboost.training.target_encoding.naming import NameCategories, Wanted

logger = logging.getLogger("dboost")

_CATEGORIES_A_PASS = 2**18
_Spelt = list[str] | None
"""Some categories as each column's JSON values, without the brackets. Text takes less memory than objects."""


def with_category_values(ensemble: Ensemble, data: Preparation) -> Ensemble:
    """Only columns with too many categories for bins are read again. An init_model's may not all be found."""
    unnamed = {
        position: x
        for position, x in enumerate(ensemble.encodings)
        if isinstance(x, Statistic) and x.categories is None and data.cardinalities.keys() >= {*x.columns}
    }
    tables = {_table_of(x): Wanted(x.columns, x.vocabulary) for x in unnamed.values()}
    known = data.named_tables
    texts = {
        table: known.get(table) or _text([_spelt(_from_bins(x, data.layout))]) for table, x in tables.items()
    }
    if unknown := {table: tables[table] for table, text in texts.items() if text is None}:
        try:
            texts |= _from_source(unknown, data.runner)
        except DataError as error:  # The trees are finished, and must not be lost to this.
            logger.warning("The model lacks its categories' values, which an ONNX export needs. %s", error)
    known.clear()
    known.update(texts)
    encodings = list[Encoding](ensemble.encodings)
    for position, statistic in unnamed.items():
        encodings[position] = replace(statistic, categories=texts[_table_of(statistic)])
    return replace(ensemble, encodings=tuple(encodings))


def _from_source(tables: Mapping[object, Wanted], runner: Runner) -> dict[object, str | None]:
    """Read the source once for as many categories as a small worker can look for at a time."""
    passes, size = [list[tuple[object, Wanted]]()], 0
    for table, (columns, vocabulary) in tables.items():
        for start in range(0, len(vocabulary), _CATEGORIES_A_PASS):
            block = Vocabulary(vocabulary.keys[start : start + _CATEGORIES_A_PASS])
            if (size := size + len(block)) > _CATEGORIES_A_PASS:
                passes, size = [*passes, []], len(block)
            passes[-1].append((table, Wanted(columns, block)))
    blocks = {table: list[_Spelt]() for table in tables}
    for asked in passes:
        found = runner.ask(NameCategories([wanted for _, wanted in asked]))
        for index, (table, wanted) in enumerate(asked):
            blocks[table].append(_spelt(found[index].values(wanted)) if index in found else None)
    return {table: _text(own) for table, own in blocks.items()}


def _spelt(columns: list[list[Any]] | None) -> _Spelt:
    return None if columns is None else [json.dumps(json_values(values))[1:-1] for values in columns]


def _text(blocks: Sequence[_Spelt]) -> str | None:
    """Join blocks into the JSON of `Statistic.categories`, unless one of them lacks a category."""
    if len(whole := [block for block in blocks if block]) < len(blocks):
        return None
    return "[" + ", ".join(f"[{', '.join(parts)}]" for parts in zip(*whole, strict=True)) + "]"


def _table_of(statistic: Statistic) -> object:
    """Return a value that is equal for statistics of the same categories."""
    return statistic.columns, statistic.vocabulary.keys.tobytes()


def _from_bins(wanted: Wanted, layout: BinLayout) -> list[list[Any]] | None:
    """Try every combination of the categories that have bins, and of missing."""
    if not layout.categories.keys() >= {*wanted.columns}:
        return None
    known = [layout.categories[name][1] for name in wanted.columns]
    grid = np.indices([len(x) + 1 for x in known]).reshape(len(known), -1)
    keys = [np.append(x.keys, np.uint64(0))[own] for x, own in zip(known, grid, strict=True)]
    codes = wanted.vocabulary.codes(combine_keys(keys))
    if len(found := np.flatnonzero(codes >= 0)) < len(wanted.vocabulary):
        return None
    in_order = grid[:, found[np.argsort(codes[found])]]
    return [
        np.array([*(x.values or ()), None], object)[own].tolist()
        for x, own in zip(known, in_order, strict=True)
    ]
