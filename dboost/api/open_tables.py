"""Recognising a validation table in memory that an earlier fit on the same prepared data was given."""

import zlib
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import pyarrow as pa

from dboost.kernels.jit import Array
from dboost.model.values import keys_of, to_numpy
from dboost.runtime.session import Session
from dboost.storage.sources import formats, open_source
from dboost.training.protocol.source import ReadLimits, Source


class _Opened(NamedTuple):
    content: object
    here: Source
    """The table as this process reads it. It may share the user's arrays, and so change with them."""
    source: Source


class OpenTables:
    """Opens a table as the same source as last time if it has the same values, so that its pages are kept.

    Files need none of this, since their fingerprints show a change.
    """

    def __init__(self, session: Session, columns: Collection[str]) -> None:
        self._session, self._columns = session, frozenset(columns)
        self._opened: dict[object, _Opened] = {}

    def open(self, valid: Any) -> Any:
        """Return `valid`, with sources in place of its tables in memory."""
        if isinstance(valid, Mapping):
            self._opened = {name: x for name, x in self._opened.items() if name in valid}
            return {name: self._open(name, table) for name, table in valid.items()}
        self._opened = {name: x for name, x in self._opened.items() if name is None}
        return self._open(None, valid)

    def _open(self, name: object, table: Any) -> Any:
        last = self._opened.pop(name, None)
        if not any(known.recognises(table) for known in formats.OBJECTS):
            return table
        here = open_source(table)
        content = self._content(here)
        # A lost worker's rows are rebuilt from the earlier source, so that must still be what it was, too.
        is_same = last and content and last.content == content == self._content(last.here)
        self._opened[name] = last if last and is_same else _Opened(content, here, self._session.open(here))
        return self._opened[name].source

    def _content(self, source: Source) -> object:
        """Return the types and checksums of the columns in use, or None for a sparse matrix, which bins sooner."""
        columns = [x for x in source.columns if x.name in self._columns and not x.unreadable]
        sums = {column.name: 0 for column in columns}
        if not columns or source.entries([columns[len(columns) // 2].name]) is not None:
            return None
        for batch in source.read(list(sums), ReadLimits()):
            for name in sums:
                sums[name] = zlib.crc32(_values_of(batch[name]).data, sums[name])
        return source.rows, columns, sums


def _values_of(array: pa.Array) -> Array:
    """Return plain numbers as they lie in memory, which is fastest, and any other values as their keys."""
    is_plain = not array.null_count and (pa.types.is_floating(array.type) or pa.types.is_integer(array.type))
    return to_numpy(array) if is_plain else keys_of(array)
