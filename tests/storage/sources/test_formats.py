"""A new format is one piece and one registration. Listing, Hive columns and the output checks come with it."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import dboost
from dboost.storage.sources import formats, open_source
from dboost.storage.sources.core.flat_schema import FlatSchema, scalar_leaf
from dboost.storage.sources.core.pieces import FilePiece, Part, StoredFormat
from tests.storage.sources.reading import read_all, write

ROWS = np.random.default_rng(0).normal(size=(400, 2))


class ToyPiece(FilePiece):
    """A folder whose file `_toy/rows` holds the columns x and y as raw floats."""

    def load(self):
        return np.frombuffer(self.location.child("_toy/rows").read_bytes()).reshape(-1, 2)

    def read(self, paths, start, stop, limits):
        x, y = self.load()[start:stop].T
        return iter(pa.table({"x": x, "y": y}).to_batches(limits.batch_rows))


def open_toys(entries):
    layout = FlatSchema.of([scalar_leaf(name, pa.float64()) for name in "xy"], "a toy")
    pieces = [(ToyPiece(entry.location), entry) for entry in entries]
    return [Part(piece, layout, 0, len(piece.load()), entry=entry) for piece, entry in pieces]


TOY = StoredFormat(
    lambda location, names: "_toy" in (names or ()),
    open_toys,
    advice_for_fragments="Pass the whole toy.",
    hidden_row_folders=("_toy",),
    is_store=True,
)


@pytest.fixture(autouse=True)
def _registered_toys(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "STORED", (TOY, *formats.STORED))
    monkeypatch.chdir(tmp_path)
    for year, rows in ((2023, ROWS[:150]), (2024, ROWS[150:])):
        Path(f"toys/year={year}/a/_toy").mkdir(parents=True)
        rows.tofile(f"toys/year={year}/a/_toy/rows")


def test_it_is_listed_and_read_along_with_other_formats():
    write(Path("toys/year=2025/a.parquet"), {"x": [7.0], "y": [8.0]})
    assert read_all(open_source("toys").slice(100, 401)) == {
        "x": [*ROWS[100:, 0], 7.0],
        "y": [*ROWS[100:, 1], 8.0],
        "year": [2023] * 50 + [2024] * 250 + [2025],
    }


def test_it_trains_the_model_of_the_same_rows_in_memory():
    table = pa.table({"x": ROWS[:, 0], "y": ROWS[:, 1]})
    stored, held = (dboost.train(data, "y", features="x", n_estimators=3) for data in ("toys", table))
    np.testing.assert_array_equal(stored.predict("toys"), held.predict(table))


def test_no_output_is_written_inside_it():
    model = dboost.train("toys", "y", n_estimators=1)
    with pytest.raises(dboost.StorageError, match="would damage the data"):
        dboost.predict(model, "toys", "toys/year=2024/a/_scores")


def test_a_fragment_of_it_is_refused_with_its_own_advice():
    with pytest.raises(dboost.DataError, match="Pass the whole toy"):
        open_source("toys/year=2024/a/_toy/*")
