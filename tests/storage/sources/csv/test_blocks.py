"""However a file is divided, it gives the rows that were written, in their order."""

import csv
import io

import fsspec
import numpy as np
import pytest

import dboost
from dboost.runtime.spooling import csv_files
from dboost.storage.sources.csv import blocks
from tests.storage.sources.csv.test_csv import read, write

TEXTS = ["plain", "a, b", 'say "c"', "two\nlines", "é"]


@pytest.fixture
def passes(monkeypatch):
    """Make spans and blocks small, and note how many spans each pass has."""
    counts, findings = [], csv_files._findings
    monkeypatch.setattr(blocks, "_LEAST_SPAN_BYTES", 2**16)
    monkeypatch.setattr(csv_files.read_span, "__defaults__", (2**14,))
    monkeypatch.setattr(
        csv_files, "_findings", lambda results: counts.append(len(results[0])) or findings(results)
    )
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


def test_a_late_fault_is_named_by_its_line_in_the_file(passes, tmp_path):
    _, text = saved(TEXTS)
    line = text.count("\n") + 1
    with pytest.raises(dboost.DataError, match=f"Line {line} of"):
        read(write(tmp_path / "t.csv", text + "1,2\r\n3,4,a\r\n"))


def test_threads_do_not_share_the_cursor_of_a_file_in_memory(passes, tmp_path):
    table, text = saved(TEXTS)
    fsspec.filesystem("memory").pipe(path := f"/{tmp_path.name}.csv", text.encode())
    assert read(f"memory://{path}") == table
