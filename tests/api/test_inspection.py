"""`dboost.inspect` and its command."""

import json

import numpy as np
import pyarrow as pa
import pytest
from click.testing import CliRunner

import dboost
from dboost.cli.commands import commands
from tests.files import write_parquet

ROWS = np.arange(8000)
HOSTILE = "\x1b[2J\x9b\n"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    columns = {
        "id": ROWS.astype(str),
        "gappy": np.where(ROWS % 4, ROWS % 4, np.nan),
        "tags": pa.array([[("a", 1)]] * len(ROWS), pa.map_(pa.string(), pa.int8())),
        "__index_level_0__": ROWS,
        HOSTILE: ROWS % 5,
        "y": ROWS % 2,
    }
    return write_parquet(pa.table(columns), tmp_path_factory.mktemp("inspected") / "table.parquet")


def test_every_column_is_accounted_for(path, two_workers):
    found = dboost.inspect(path, "y", exclude=HOSTILE)
    assert found == dboost.inspect(path, "y", exclude=HOSTILE, client=two_workers)
    assert [(column.role, column.reason) for column in found.columns] == [
        ("feature", None),
        ("feature", None),
        ("unusable", "it is a map"),
        ("left out", "it is the pandas index"),
        ("left out", "it is excluded"),
        ("target", None),
    ]
    identifier, gappy, *_ = found.columns
    assert (found.rows, gappy.type, gappy.missing_share, gappy.cardinality) == (8000, "double", 0.25, 3)
    assert identifier.categorical
    assert identifier.cardinality == pytest.approx(8000, rel=0.1)
    assert 20 < found.disk_bytes / found.rows < 60


def test_a_table_with_no_rows_is_described(table):
    assert "0 rows, 11 columns" in str(dboost.inspect(table[:0]))


def test_the_command_prints_names_safely(path):
    text = CliRunner().invoke(commands, ["inspect", str(path)], color=True).stdout
    assert r"\x1b[2J\x9b\n" in text
    assert text.replace("\n", "").isprintable()
    result = json.loads(CliRunner().invoke(commands, ["inspect", str(path), "--target=y", "--json"]).stdout)
    assert (result["rows"], result["columns"][4]["name"]) == (8000, HOSTILE)
