"""Where a CSV file's table starts and what separates its cells, as DuckDB's sniffer finds them."""

import os
import re
from dataclasses import replace
from tempfile import TemporaryDirectory

from dboost.errors import DataError, import_extra
from dboost.storage.sources.csv.options import CsvOptions, setting

_OFFLINE = {"autoinstall_known_extensions": False, "autoload_known_extensions": False, "threads": 1}
_SNIFF = """
    SELECT Delimiter, Escape, SkipRows, HasHeader, len(Columns)
    FROM sniff_csv($path, quote = '"', comment = '', nullstr = $nullstr {})
"""
_NUMBERS_AND_COMMAS = re.compile(r"[-+.,0-9eE\n]+")
_LIKE_A_VALUE = re.compile(r"nan|inf|infinity|epoch", re.IGNORECASE)


def _is_plain_numbers(sample: str, missing: list[str]) -> bool:
    """Whether these are names over rows of numbers, with commas between. The sniffer takes long to say so."""
    header, _, body = sample.replace("\r\n", "\n").partition("\n")
    names = header.split(",")
    return (
        all(
            name.isidentifier() and name not in missing and not _LIKE_A_VALUE.fullmatch(name)
            for name in names
        )
        and _NUMBERS_AND_COMMAS.fullmatch(body) is not None
        and {row.count(",") for row in body.split()} == {len(names) - 1}
    )


def sniff(sample: str, name: str, options: CsvOptions, missing: list[str]) -> CsvOptions:
    """Complete the options from the first lines of a file."""
    duckdb = import_extra("duckdb", "csv", f"{name} is a CSV file")
    known = {"delim": options.delimiter, "skip": options.skip_rows, "header": options.header}
    given = {key: value for key, value in known.items() if value is not None}
    if not given and _is_plain_numbers(sample, missing):
        return replace(options, delimiter=",", skip_rows=0, header=True)
    query = _SNIFF.format("".join(f", {key} = ${key}" for key in given))
    # DuckDB gets a copy of the sample, and so never sees a URL or a credential.
    with TemporaryDirectory(prefix="dboost-") as folder, duckdb.connect(config=_OFFLINE) as database:
        with open(path := os.path.join(folder, "sample.csv"), "w", encoding="utf-8", newline="") as file:
            file.write(re.sub(r"\r\n?", "\n", sample))  # Unlike Arrow, it refuses mixed line ends.
        try:
            found = database.execute(query, {"path": path, "nullstr": missing, **given}).fetchone()
        except duckdb.Error:
            raise DataError(
                f"The first lines of {name} form no table. Mend its quotes and rows of other lengths, or set "
                "delimiter and skip_rows in csv_options."
            ) from None
    delimiter, escape, skip_rows, header, columns = found
    if not header and options.header is None:
        raise DataError(
            f"{name} seems to have no header{', or rows of different lengths' if skip_rows else ''}. Name its "
            f"columns with {setting(names=['a', 'b'])}, or number them with {setting(header=False)}. "
            f"If its first row is the header, pass {setting(header=True)}."
        )
    if skip_rows and not header and options.skip_rows is None:
        raise DataError(
            f"The first {skip_rows} lines of {name} have fewer cells than the next. "
            f"If they are a title, pass {setting(skip_rows=skip_rows)}."
        )
    return replace(
        options,
        # The sniffer takes a ragged table for one column. With commas, the reader names the row at fault.
        delimiter=options.delimiter or (delimiter if columns > 1 else ","),
        escape=options.escape or (escape if escape == "\\" else None),
        skip_rows=skip_rows,
        header=header,
    )
