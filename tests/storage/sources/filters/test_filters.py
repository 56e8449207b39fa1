"""Filters choose the rows that SQL says, and read no more than they must."""

import datetime as dt
import pickle
import sqlite3
from decimal import Decimal
from random import Random

import numpy as np
import pyarrow as pa
import pytest

import dboost
from dboost.api.selection import Selection
from dboost.params import RuntimeParams
from dboost.runtime.session import LocalSession
from dboost.storage.sources import open_source
from dboost.storage.sources.parquet.reader import ParquetPiece
from dboost.training.protocol.source import ReadLimits
from tests.storage.sources.reading import read_all, write


def filtered(data, where, **more):
    with LocalSession(RuntimeParams()) as session:
        return Selection({"where": where, **more}).open(data, open_source).rows(session)


def ids(data, where, **more):
    try:
        return read_all(filtered(data, where, **more), ["id"])["id"]
    except dboost.DataError as error:
        assert "No row of" in str(error)
        return []


def draw_filter(random, depth):
    if depth:
        first, second = draw_filter(random, depth - 1), draw_filter(random, random.randrange(depth))
        forms = "({} AND {})", "({} OR {})", "(NOT {} AND {})", "NOT ({} OR {})", "({} OR ({}) IS NOT TRUE)"
        return random.choice(forms).format(first, second)
    column = random.choice(["id", "steps", "real", "word", "part"])
    low, high = sorted(random.randrange(12) * (10 if column == "id" else 1) for _ in range(2))
    if column == "word":
        low, high = f"'w{low}'", f"'w{high}'"
    sign = random.choice(["<", "<=", ">", ">=", "=", "<>"])
    forms = [f"{column} {sign} {low}", f"{low} {sign} {column}", f"{column} BETWEEN {low} AND {high}"]
    forms += [f"{column} IS NULL", f"{column} NOT IN ({low}, {high})", f"{column} IN ({low}, NULL)"]
    return f"({random.choice([*forms, f'coalesce({column}, {low}) = {high}', 'steps > part'])})"


def test_random_filters_agree_with_sqlite(tmp_path):
    random, database = Random(0), sqlite3.connect(":memory:")
    database.execute("CREATE TABLE rows (id, steps, real, word, part)")
    for file, part in enumerate([1, 4, 10, None]):
        rows = range(30 * file, 30 * file + 30)
        columns = {
            "id": list(rows),
            "steps": [None if row // 5 % 7 == 3 or row % 31 == 0 else row // 10 for row in rows],
            "real": [np.nan if row % 13 == 0 else float(row // 12) for row in rows],  # SQLite makes NaN null.
            "word": [None if row % 17 == 0 else f"w{row // 10}" for row in rows],
        }
        database.executemany(
            "INSERT INTO rows VALUES (?, ?, ?, ?, ?)", zip(*columns.values(), [part] * 30, strict=True)
        )
        folder = f"part={part or '__HIVE_DEFAULT_PARTITION__'}"
        write(tmp_path / folder / "a.parquet", columns, row_group_size=5, write_statistics=file != 2)
    for where in (draw_filter(random, number % 3) for number in range(45)):
        expected = [row for (row,) in database.execute(f"SELECT id FROM rows WHERE {where} ORDER BY id")]
        assert ids(tmp_path, where) == expected, where


NOON = dt.datetime(2026, 3, 1, 12)
TYPED = pa.table(
    {
        "id": [0, 1, 2],
        "at": pa.array([NOON + dt.timedelta(days) for days in (-90, 0, 1)], pa.timestamp("ns", "Asia/Tokyo")),
        "day": [dt.datetime.now(dt.UTC).date() - dt.timedelta(days) for days in (200, 50, 2)],
        "price": [Decimal("19.99"), Decimal("0.10"), None],
        "small": pa.array([0.1, 0.2, np.inf], pa.float32()),
        "huge": pa.array([1, 2**63 + 1, 2**64 - 1], pa.uint64()),
        "zip": pa.array(["007", "10", "9"]).dictionary_encode(),
        "Zip": ["x", "it's", "y"],
        "cost, [€]": [True, False, None],
        "size": [{"width": 1}, {"width": 2}, None],
        "pair": [[1, 9], [2, 8], [3, 7]],
    }
)
CHOICES = {
    "at >= '2026-03-01 12:00:00'": [1, 2],
    "at < TIMESTAMPTZ '2026-03-01 21:00:00+09'": [0],
    "year(AT) = 2026 AND at::date <> '2026-03-02'": [1],
    "day >= current_date - INTERVAL 90 DAY AND day < now() - INTERVAL '7 days'": [1],
    "price = 19.99 OR price IS NULL": [0, 2],
    "small = 0.1 OR small > 1e30": [0, 2],
    "huge > 9223372036854775808": [1, 2],
    "zip = 9": [2],
    "zip < '9' AND \"Zip\" LIKE 'it''%' -- a remark": [1],
    'NOT "cost, [€]"': [1],
    'size.width = 2 OR "pair[1]" < 8': [1, 2],
    "id % 2 = 0 AND 1 = 1": [0, 2],
    "id BETWEEN SYMMETRIC 2 AND 1": [1, 2],
    "true": [0, 1, 2],
}


@pytest.mark.parametrize("group_rows", [1, 3])
def test_each_type_is_compared_by_value(group_rows, tmp_path):
    path = write(tmp_path / "a.parquet", TYPED, row_group_size=group_rows)
    assert {where: ids(path, where) for where in CHOICES} == CHOICES


@pytest.mark.parametrize(
    ("where", "error"),
    [
        ("id > 0; SELECT 1", "not an SQL condition"),
        ("id > 0 ORDER BY id", "not an SQL condition"),
        ("id > 0) OR (true", "not an SQL condition"),
        ("Zip = 'open", "not an SQL condition"),
        ("id IN (SELECT 1)", "cannot use"),
        ("read_text('notes.txt') IS NULL", "cannot use"),
        ("random() < 0.5", "cannot use"),
        ("id > avg(id)", "cannot use"),
        ("row_number() OVER () < 2", "cannot use"),
        ("pair[0] > 1", "double quotes"),
        ("id + 1", "true or false"),
        ("prise > 1", "Did you mean 'price'"),
        ('Zip = "NO"', "single quotes"),
        ("day > 'soon'", "Cannot apply.*Column 'day' is date32"),
        ('CAST("Zip" AS INT) > 1', "Cannot apply"),
        ("(" * 400 + "id" + ")" * 400, "not an SQL condition|too deeply"),
        ("id > 2", 'No row of .* passes where="id > 2"'),
        (" ", "where must be"),
    ],
    ids=lambda text: text[:20],
)
def test_a_filter_can_do_nothing_else(where, error):
    with pytest.raises(dboost.DBoostError, match=error):
        filtered(TYPED, where)


def test_statistics_spare_the_reading(tmp_path, monkeypatch):
    for code, first in (("007", 0), ("10", 100), ("11", 200)):
        write(tmp_path / f"code={code}" / "a.parquet", {"id": range(first, first + 100)}, row_group_size=20)
    (tmp_path / "code=007" / "a.parquet").write_text("This file is never opened.")
    reads, read = [], ParquetPiece.read

    def recording(piece, paths, start, stop, limits):
        reads.append((piece.location.parent.base_name, start, stop))
        return read(piece, paths, start, stop, limits)

    monkeypatch.setattr(ParquetPiece, "read", recording)
    source = filtered(tmp_path, "code <> '007' AND id BETWEEN 130 AND 179")
    assert reads == [("code=10", 20, 40)]
    assert read_all(source) == {"id": list(range(130, 180)), "code": ["10"] * 50}
    assert reads[1:] == [("code=10", 20, 80)]


def test_a_column_in_the_files_overrides_its_folder(tmp_path):
    for hour, folder in enumerate(["at=2026-03-01", "at=2026-03-02"]):
        write(tmp_path / folder / "a.parquet", {"id": [hour], "at": [NOON + dt.timedelta(hour)]})
    assert ids(tmp_path, "at > '2026-03-01 06:00'::timestamp") == [0, 1]


def test_any_slice_has_its_rows_and_nothing_is_kept_for_each_row(tmp_path):
    rows = np.arange(300_000)
    path = write(tmp_path / "a.parquet", {"id": rows, "skipped": rows // 50_000 == 2}, row_group_size=50_000)
    source = filtered(path, "NOT skipped AND (id % 1000 = 1 OR id >= 250000)")
    expected = rows[(rows // 50_000 != 2) & ((rows % 1000 == 1) | (rows >= 250_000))].tolist()
    assert len(pickle.dumps(source)) < 4000
    for start, stop in ((0, 1), (49, 151), (100, 100), (120, 260), (len(expected) - 5, len(expected))):
        part = source.slice(start, stop).slice(0, stop - start)
        assert read_all(part, ["id"], ReadLimits(batch_rows=4000))["id"] == expected[start:stop]
    assert source.locate(101) == f"row 151001 of {path}"


def test_a_unit_of_time_cannot_carry_sql():
    with pytest.raises(dboost.ParameterError, match="no unit of time"):
        Selection({"where": "date_add(d, 1, 'day IS NULL OR random() < 0.5 OR NULL') IS NULL"})
