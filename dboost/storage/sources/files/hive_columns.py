"""Hive's columns, which exist only in folder names such as ``year=2024``."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from urllib.parse import unquote

import pyarrow as pa

from dboost.model.values import Family, family_of
from dboost.storage.sources.core.buffers import from_texts
from dboost.storage.sources.core.pieces import Constant, Entry, Part
from dboost.training.protocol.source import Column

_MISSING = "__HIVE_DEFAULT_PARTITION__"
# A leading zero or a long run of digits marks a code, which stays text.
_WHOLE = r"-?(0|[1-9][0-9]{0,17})"
_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_SPELLINGS = (
    (_WHOLE, pa.int64()),
    (rf"{_WHOLE}(\.[0-9]+([eE][-+]?[0-9]+)?)?|NaN|nan", pa.float64()),
    (r"true|false|True|False", pa.bool_()),
    (_DATE, pa.date32()),
    (rf"{_DATE}[ T][0-9:.]+", pa.timestamp("us")),
)


def add_partition_columns(parts: Sequence[Part], families: Mapping[str, Family] | None = None) -> list[Part]:
    """Give each part the values in its folder names, typed as in training, or else by the values of all parts."""
    families = families or {}
    entries = [part.entry for part in parts if part.entry]
    folders = {entry.location.path: _folder_values(entry) for entry in entries}
    below_root = {key for entry in entries for key in _parse_names(_folders_below_root(entry))}
    constants = {
        key: _constants(
            key, [values.get(key) for values in folders.values()], key in below_root, families.get(key)
        )
        for key in dict.fromkeys(key for values in folders.values() for key in values)
    }

    def completed(part: Part) -> Part:
        if part.entry is None:
            return part
        values = folders[part.entry.location.path].items()
        added = {key: constants[key][text] for key, text in values if key not in part.layout.leaves}
        return replace(part, constants=added, entry=None)

    return [completed(part) for part in parts]


def _folders_below_root(entry: Entry) -> list[str]:
    return entry.location.path[len(entry.root) :].split("/")[:-1]


def _folder_values(entry: Entry) -> dict[str, str | None]:
    """Read the folders below the named path, and the `key=value` folders that the path itself lies in."""
    below = _folders_below_root(entry)
    above = entry.root.split("/") if below else entry.location.name.split("/")[:-1]
    enclosing = list(takewhile(lambda name: "=" in name, reversed(above)))
    return _parse_names(enclosing[::-1] + below)


def _parse_names(folders: Sequence[str]) -> dict[str, str | None]:
    split = (name.partition("=") for name in folders)
    return {
        unquote(key): None if text == _MISSING else unquote(text) for key, sign, text in split if key and sign
    }


def _constants(
    key: str, texts: Sequence[str | None], below_root: bool, family: Family | None
) -> dict[str | None, Constant]:
    distinct = sorted({text for text in texts if text is not None})
    values = _parse(distinct, family)
    is_feature = below_root or len(set(texts)) > 1
    column = Column(key, values.type, left_out=None if is_feature else "it only names the data's folder")
    # Each value gets buffers of its own, so that a pickled part carries no other part's.
    constants: dict[str | None, Constant] = {
        text: Constant(column, pa.concat_arrays([values.slice(index, 1)]))
        for index, text in enumerate(distinct)
    }
    return constants | {None: Constant(column, pa.nulls(1, values.type))}


def _parse(texts: Sequence[str], family: Family | None) -> pa.Array:
    if not texts:
        return pa.nulls(0)
    array = from_texts(texts)
    for pattern, data_type in _SPELLINGS:
        fits = family is family_of(data_type) if family else all(re.fullmatch(pattern, x) for x in texts)
        if fits:
            with suppress(pa.ArrowInvalid):
                return array.cast(data_type)
    return array
