"""Recognising and opening CSV files. They have no row numbers, so the runtime spools them."""

import lzma
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import pyarrow as pa

from dboost.errors import DataError
from dboost.storage.locations import Location
from dboost.storage.sources.core.pieces import Entry, Part, StoredFormat

ADVICE = " If the file is whole, set its delimiter, skip_rows, escape or encoding in csv_options."
_NAME = re.compile(r"\.(?:csv|tsv|psv|tab|txt)(?:\.(gz|bz2|xz|zst|lz4))?$", re.IGNORECASE)
_CODECS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd", "lz4": "lz4"}


def compression(location: Location) -> str:
    return "".join(_NAME.findall(location.base_name)).lower()


@contextmanager
def opened(location: Location) -> Iterator[Any]:
    with location.reading("CSV", ADVICE), ExitStack() as stack:
        file = stack.enter_context(location.open())
        if (suffix := compression(location)) == "xz":
            yield stack.enter_context(lzma.open(file))
        else:
            yield pa.input_stream(file, _CODECS[suffix], buffer_size=2**18) if suffix else file


def _refuse(entries: Sequence[Entry]) -> list[Part]:
    raise DataError(f"{entries[0].location.name} is a CSV file, and cannot form a table with other formats.")


FORMAT = StoredFormat(lambda path, names: names is None and bool(_NAME.search(path.base_name)), _refuse)
