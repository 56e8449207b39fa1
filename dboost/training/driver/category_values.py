"""Adding to a finished model the categories that its target statistics know only by their keys."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from dboost.model.encodings import Encoding, Statistic, combine_keys
from dboost.model.ensemble import Ensemble
from dboost.model.values import json_values
from dboost.training.driver.preparation import Preparation
from dboost.training.protocol.bin_layout import BinLayout
from dboost.training.target_encoding.naming import NameCategories, Wanted


def with_category_values(ensemble: Ensemble, data: Preparation) -> Ensemble:
    """Only columns with too many categories for bins are read again. An init_model's may not all be found."""
    unnamed = {
        position: x
        for position, x in enumerate(ensemble.encodings)
        if isinstance(x, Statistic) and x.categories is None and data.cardinalities.keys() >= {*x.columns}
    }
    tables = {_table_of(x): Wanted(x.columns, x.vocabulary) for x in unnamed.values()}
    values = {table: _from_bins(wanted, data.layout) for table, wanted in tables.items()}
    if unknown := [table for table, found in values.items() if found is None]:
        for index, named in data.runner.ask(NameCategories([tables[x] for x in unknown])).items():
            values[unknown[index]] = named.values(tables[unknown[index]])
    texts = {table: json.dumps(list(map(json_values, found))) for table, found in values.items() if found}
    encodings = list[Encoding](ensemble.encodings)
    for position, statistic in unnamed.items():
        encodings[position] = replace(statistic, categories=texts.get(_table_of(statistic)))
    return replace(ensemble, encodings=tuple(encodings))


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
