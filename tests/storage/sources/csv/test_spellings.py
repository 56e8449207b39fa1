"""A column that is spelled one way gives its values, and one that can be read in two ways is an error."""

from datetime import UTC, date, datetime, time

import pytest

import dboost
from tests.storage.sources.csv.test_csv import read, write


def column(tmp_path, cells, delimiter=",", other="1", **options):
    rows = "".join(f'"{cell}"{delimiter}"{other}"\n' for cell in cells.split("|"))
    return read(write(tmp_path / "t.csv", f"x{delimiter}y\n{rows}"), header=True, **options)["x"]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ("8.90%|-3%|?", [8.9, -3, None]),
        ("$1,200.50|($3.00)|-$4|0", [1200.5, -3, -4, 0]),
        ("1 234,5|12\u00a0345,25|7", [1234.5, 12345.25, 7]),
        ("1.234,5 €|3 €", [1234.5, 3]),
        ("1,234,567|12", [1234567, 12]),
        ("\u22124|5-|6", [-4, -5, 6]),
        ("1|-|3", [1, None, 3]),
        ("TRUE|false", [True, False]),
        ("true|false|unknown", ["true", "false", "unknown"]),
        ("yes|no", ["yes", "no"]),
        ("*||*", ["*", None, "*"]),
        ("2024/10/03|2024/1/4", [date(2024, 10, 3), date(2024, 1, 4)]),
        ("01/02/2017|25/12/2017", [date(2017, 2, 1), date(2017, 12, 25)]),
        ("1/2/17|12/25/17", [date(2017, 1, 2), date(2017, 12, 25)]),
        ("31.01.2024 09:30|01.02.2024", [datetime(2024, 1, 31, 9, 30), datetime(2024, 2, 1)]),
        ("1/31/2024 1:05 PM", [datetime(2024, 1, 31, 13, 5)]),
        ("3 Jan 2024|4-Feb-24|March 5, 2024", [date(2024, 1, 3), date(2024, 2, 4), date(2024, 3, 5)]),
        ("2024-01-01|2024-01-02T10:00", [datetime(2024, 1, 1), datetime(2024, 1, 2, 10)]),
        ("2024-01-01 10:00:00+01:00", [datetime(2024, 1, 1, 9, tzinfo=UTC)]),
        ("2024-01-01 10:00:00 UTC", [datetime(2024, 1, 1, 10, tzinfo=UTC)]),
        ("9:30|23:59:01", [time(9, 30), time(23, 59, 1)]),
    ],
)
def test_a_spelling_gives_its_values(cells, values, tmp_path):
    assert column(tmp_path, cells) == values


@pytest.mark.parametrize(
    "cells",
    [
        "113803|373450|330877|17463|349909|A/5 21171|PC 17599|LINE",
        "536365|536366|536367|C536379|C536383",
        "10.0.0.1|10.0.0.2",
        "|".join(["0", "1", "2", "3+"] * 10),
    ],
)
def test_codes_are_text(cells, tmp_path):
    assert column(tmp_path, cells) == cells.split("|")


@pytest.mark.parametrize(
    ("cells", "culprit"),
    [
        ("1.5|2.5|3.5|B4", "B4"),
        ("10|20|about 30", "about 30"),
        ("10|20|30kg", "30kg"),
        ("$1|$2|€3", "€3"),
        ("0.5|0.25|7%", "7%"),
        ("2024-02-28|2024-02-30", "2024-02-30"),
        ("25/12/2017|12/25/2017", "12/25/2017"),
    ],
)
def test_numbers_and_dates_never_turn_into_categories(cells, culprit, tmp_path):
    with pytest.raises(dboost.DataError, match=f"'x'.*holds '{culprit}' in"):
        column(tmp_path, cells)
    assert column(tmp_path, cells, text=["x"]) == cells.split("|")


@pytest.mark.parametrize(
    ("cell", "option", "choice", "other", "value"),
    [
        ("01/02/2024", "date_order", "dmy", "25/12/2017", date(2024, 2, 1)),
        ("01/02/2024", "date_order", "mdy", "12/25/2017", date(2024, 1, 2)),
        ("1,234", "decimal", ".", "0.5", 1234),
        ("1,234", "decimal", ",", "0,5", 1.234),
    ],
)
def test_an_option_or_another_column_settles_two_readings(cell, option, choice, other, value, tmp_path):
    with pytest.raises(dboost.DataError, match=f"two ways.*{option}"):
        column(tmp_path, cell)
    assert column(tmp_path, cell, **{option: choice}) == column(tmp_path, cell, other=other) == [value]


def test_plain_decimals_need_no_option(tmp_path):
    assert (
        column(tmp_path, "1.234")
        == column(tmp_path, "1,234", ";")
        == column(tmp_path, "1.234", ";")
        == [1.234]
    )
    assert column(tmp_path, "1.234", ";", other="0,5") == [1234]


@pytest.mark.parametrize(
    ("last", "first"), [("25/12/2017", date(2017, 2, 1)), ("12/25/2017", date(2017, 1, 2))]
)
def test_the_last_day_of_a_long_file_settles_the_order(last, first, tmp_path):
    assert column(tmp_path, "01/02/2017|" * 20_000 + last)[0] == first


def test_another_column_does_not_turn_a_plain_number_into_thousands(tmp_path):
    assert column(tmp_path, "1.200|1.210", other="1,4") == [1.2, 1.21]
    with pytest.raises(dboost.DataError, match="two ways"):
        dboost.train(write(tmp_path / "t.csv", "version;price;y\n" + "2.1;1,201;0\n2.2;1,305;1\n" * 9), "y")


def test_a_code_keeps_its_leading_zeros_after_a_tab(tmp_path):
    assert read(write(tmp_path / "t.csv", "n,zip\n1,\t007\n2,\t120\n"), delimiter=",")["zip"] == [
        "007",
        "120",
    ]
