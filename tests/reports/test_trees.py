"""Trees as text and as pictures."""

from datetime import datetime
from xml.etree import ElementTree

import pyarrow as pa
import pytest

import dboost
from tests.settings import ONE_STUMP

DAYS = [datetime(2024, 1, day) for day in (1, 1, 3, 3)]


@pytest.mark.parametrize(
    ("values", "split"),
    [
        ([1.0, None, 2.0, 2.0], "x <= 1.5 or missing"),
        ([1.0, 1.0, 2.0, None], "x <= 1.5"),
        ([1.0, 2.0, None, None], "x is not missing"),
        (DAYS, "x <= 2024-01-02 00:00:00 or missing"),
    ],
)
def test_a_split_on_numbers_reads_as_it_acts(values, split):
    model = dboost.train(pa.table({"x": values, "y": [0, 0, 4, 4]}), "y", **ONE_STUMP)
    assert str(model.tree(0)).splitlines() == [
        "Tree 0 (round 1)",
        f"{split}  (4 rows, gain 16)",
        "|- yes: -2  (2 rows)",
        "`- no: +2  (2 rows)",
    ]


@pytest.mark.parametrize(("missing_label", "text"), [(0, "x in {b}"), (4, "x in {a}")])
def test_a_split_on_categories_reads_as_it_acts(missing_label, text):
    model = dboost.train(pa.table({"x": ["a", "b", None], "y": [0, 4, missing_label]}), "y", **ONE_STUMP)
    _, split, yes, no = str(model.tree(0)).splitlines()
    assert split.replace("not in", "in").startswith(text)
    listed = no if "not in" in split else yes
    assert (": +" in listed) == ("{b}" in text)


def test_odd_names_are_drawn_as_text(tmp_path):
    name = "<b>$x_{$\x1b"
    tree = dboost.train(pa.table({name: [1, 2], "y": [0, 4]}), "y", **ONE_STUMP).tree(-1)
    assert "<b>$x_{$\\x1b <= 1.5" in "".join(ElementTree.fromstring(tree._repr_svg_()).itertext())
    tree.draw(tmp_path / "tree.png")
    assert (tmp_path / "tree.png").read_bytes().startswith(b"\x89PNG")


def test_trees_are_counted_through_the_classes(models):
    assert models["grade"].tree(5).title == "Tree 5 (round 2, for top)"
    with pytest.raises(dboost.ParameterError, match="0 to 23"):
        models["grade"].tree(24)
