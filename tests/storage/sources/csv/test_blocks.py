"""However a file is divided, it gives the rows that were written, in their order."""

import csv
import io

import fsspec
import numpy as np
import pytest

import dboost
from dboost.runtime.inputs import Inputs
from dboost.storage.sources.csv import blocks
from tests.storage.sources.csv.test_csv import read, write

TEXTS = ["plain", "a, b", 'say "c"', "é"]


@pytest.fixture
def passes(monkeypatch):
    """Make spans and blocks small, and note how many spans each pass has."""
    counts, spool = [], Inputs._spool
    monkeypatch.setattr(blocks, "_BLOCK_BYTES", 2**15)
    monkeypatch.setattr(blocks, "_MOST_SPANS", 6)
    monkeypatch.setattr(Inputs, "_spool", lambda *given: counts.append(len(given[1])) or spool(*given))
    return counts


def saved(texts, rows=16_000, **dialect):
    table = {
        "n": list(range(rows)),
        "x": [n / 8 for n in range(rows)],
        "c": np.random.default_rng(0).choice(texts, rows).tolist(),
    }
    csv.writer(out := io.StringIO(), **dialect).writerows([table, *zip(*table.values(), strict=True)])
    return table, out.getvalue()


@pytest.mark.parametrize(
    ("encoding", "dialect"),
    [
        ("utf-8", {}),
        ("utf-8-sig", {"lineterminator": "\n", "quoting": csv.QUOTE_ALL}),
        (
            "cp1252",
            {"lineterminator": "\n", "escapechar": "\\", "doublequote": False, "quoting": csv.QUOTE_ALL},
        ),
    ],
)
def test_spans_give_the_rows_in_one_pass(encoding, dialect, passes, tmp_path):
    table, text = saved(TEXTS, **dialect)
    options = {"encoding": encoding} if encoding == "cp1252" else {}
    assert read(write(tmp_path / "t.csv", text.encode(encoding)), **options) == table
    assert len(passes) == 1 and passes[0] > 3


def test_workers_share_one_file(passes, two_workers, tmp_path):
    table, text = saved(TEXTS)
    assert read(write(tmp_path / "t.csv", text), two_workers) == table
    assert passes[0] > 3


def test_cells_that_look_like_rows_do_not_become_rows(passes, tmp_path):
    table, text = saved(["list\n" + "1,2,x\n" * 40 + "end"], 1500)
    assert read(write(tmp_path / "t.csv", text)) == table


@pytest.mark.parametrize(
    ("early", "late", "first", "last", "again"),
    [
        ("12", "1.5", 12, 1.5, False),
        ("12", "?", 12, None, False),
        ("NA", "a", None, "a", False),
        ("?", "a", "?", "a", False),
        ("?", "7", None, 7, True),
        ("12", "007", "12", "007", True),
        ("12", str(2**64 - 1), 12, 2**64 - 1, True),
        ("999", "1 000", 999, 1000, True),
        ("1", "true", True, True, True),
    ],
)
def test_blocks_that_differ_get_one_type(early, late, first, last, again, passes, tmp_path):
    rows = [f"{cell},{'x' * 200}\n" for cell in [early] * 1500 + [late] * (1 if early != "?" else 500)]
    found = read(write(tmp_path / "t.csv", "v,c\n" + "".join(rows)), header=True)["v"]
    assert (found[0], found[-1], len(found), len(passes)) == (first, last, len(rows), 1 + again)


def test_a_late_fault_is_named_by_its_line_in_the_file(passes, tmp_path):
    _, text = saved([*TEXTS, "two\nlines"])
    line = text.count("\n") + 1
    with pytest.raises(dboost.DataError, match=f"Line {line} of"):
        read(write(tmp_path / "t.csv", text + "1,2\r\n3,4,a\r\n"))


def test_threads_do_not_share_the_cursor_of_a_file_in_memory(passes, tmp_path):
    table, text = saved(TEXTS)
    fsspec.filesystem("memory").pipe(path := f"/{tmp_path.name}.csv", text.encode())
    assert read(f"memory://{path}") == table
