"""A CSV file as people save it gives the clean file's table, or an error that names the way out."""

import gzip
import lzma
import sys

import fsspec
import numpy as np
import pytest

import dboost
from dboost.params import RuntimeParams
from dboost.runtime.session import Session
from tests.storage.sources.reading import columns_of, read_all

CLEAN = "n,x,zip,c\n1,0.5,007,a\n2,,123,b\n3,2.25,450,\n"
TABLE = {"n": [1, 2, 3], "x": [0.5, None, 2.25], "zip": ["007", "123", "450"], "c": ["a", "b", None]}


def read(data, client=None, **options):
    with Session(client, RuntimeParams(csv_options=options)) as inputs:
        source = inputs.open(data)
        return read_all(source, [name for name, c in columns_of(source).items() if not c.left_out])


def write(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("clean.csv", CLEAN),
        ("tabs.tsv", CLEAN.replace(",", "\t")),
        ("semicolons.csv", CLEAN.replace(",", ";")),
        ("commas.csv", CLEAN.replace(",", ";").replace(".", ",")),
        ("windows.CSV", "\ufeff" + CLEAN.replace("\n", "\r\n")),
        ("na.csv", CLEAN.replace(",,", ",NA,")),
        ("padded.csv", CLEAN.replace(",", ", ")),
        ("blank.csv", "\n" + CLEAN.replace("a\n", "a\r\n\n  \n,,,\n")),
        ("title.csv", "Sales\n\n" + CLEAN),
        ("index.csv", "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.splitlines()))),
        ("packed.csv.gz", gzip.compress(CLEAN.encode())),
        ("packed.csv.xz", lzma.compress(CLEAN.encode())),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_saved_forms_give_the_clean_table(name, content, tmp_path):
    assert read(write(tmp_path / name, content)) == TABLE


@pytest.mark.parametrize(
    ("content", "message", "options"),
    [
        ("Sales,,,\n,,,\n" + CLEAN, "no name.*skip_rows", {"skip_rows": 2}),
        (CLEAN.encode("utf-16"), "encoding", {"encoding": "utf-16"}),
        (CLEAN.replace(",,", ",?,"), r"'x'.*'\?' in .*t.csv.*missing", {"missing": ["?"]}),
        (CLEAN.replace(",", "\t").replace(".", ","), "'0,5'.*decimal", {"decimal": ","}),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(content, message, options, tmp_path):
    path = write(tmp_path / "t.csv", content)
    with pytest.raises(dboost.DBoostError, match=message):
        read(path)
    assert read(path, **options) == TABLE


@pytest.mark.parametrize(
    "content",
    [
        CLEAN + "4,1\n",
        CLEAN + '4,1,1,"a\n5,1,1,b\n',
        CLEAN + "4,1,1,a,9\n",
        gzip.compress(CLEAN.encode())[:-12],
    ],
)
def test_a_damaged_file_is_named(content, tmp_path):
    with pytest.raises(dboost.DBoostError, match=r"t\.csv"):
        read(write(tmp_path / ("t.csv" if isinstance(content, str) else "t.csv.gz"), content))


def test_a_file_with_no_header_needs_names(tmp_path):
    path = write(tmp_path / "t.csv", "1,a\n2,b\n")
    with pytest.raises(dboost.DBoostError, match=r"no header.*names"):
        read(path)
    assert read(path, names=["n", "c"]) == {"n": [1, 2], "c": ["a", "b"]}
    assert list(read(path, header=False)) == ["x0", "x1"]


def test_values_that_no_type_holds_do_not_become_missing(tmp_path):
    files = [write(tmp_path / "a.csv", "n,y\n-1,1\n"), write(tmp_path / "b.csv", f"n,y\n{2**64 - 1},1\n")]
    with pytest.raises(dboost.DBoostError, match=r"'n'.*uint64"):
        read(files)


def test_late_rows_decide_the_types(tmp_path):
    path = write(tmp_path / "t.csv", "x,zip,c\n" + "1,12,\n" * 300_000 + "1.5,007,a\n")
    found = read(path)
    assert [(v[0], v[-1]) for v in found.values()] == [(1.0, 1.5), ("12", "007"), (None, "a")]


def test_workers_read_a_partitioned_folder_whose_files_differ(two_workers, tmp_path):
    write(tmp_path / "k=1/part-0.csv", "x,zip\n1,12\n")
    write(tmp_path / "k=1/part-1.csv", "")
    write(tmp_path / "k=2/part-0.csv", "zip,x\n007,0.5\n")
    write(tmp_path / "_SUCCESS", "")
    assert read(tmp_path, two_workers) == {"x": [1, 0.5], "zip": ["12", "007"], "k": [1, 2]}


def test_a_url_is_read():
    fsspec.filesystem("memory").pipe("/csv/t.csv.gz", gzip.compress(CLEAN.encode()))
    assert read("memory://csv/*.gz") == TABLE


def test_text_in_training_stays_text_and_prediction_keeps_every_row(tmp_path):
    train = write(tmp_path / "train.csv", "zip,y\n" + "007,1\n12,5\n13,9\n" * 30)
    later = write(tmp_path / "later.csv", "zip,y\n12,5\n,\n13,9\n")
    model = dboost.train(train, target="y", valid=later, n_estimators=3)
    np.testing.assert_array_equal(model.predict(later)[[0, 2]], model.predict(train)[1:3])
    assert dboost.predict(model, later, tmp_path / "out") == 3
    assert dboost.evaluate(model, later, "rmse")["rmse"] == pytest.approx(model.history["valid"]["rmse"][-1])


def test_mistakes_say_what_to_do(tmp_path, monkeypatch):
    path = write(tmp_path / "t.csv", CLEAN)
    with pytest.raises(dboost.DBoostError, match="delimiter"):
        read(path, delimter=";")
    monkeypatch.setitem(sys.modules, "duckdb", None)
    with pytest.raises(dboost.DBoostError, match=r'pip install "\.\[csv\]"'):
        read(path)


@pytest.mark.parametrize("mark", ["?", "-", "None", "\\N"])
def test_numbers_among_many_placeholders_do_not_become_categories(mark, tmp_path):
    path = write(tmp_path / "t.csv", f"n,x,c\n1,{mark},{mark}\n2,{mark},{mark}\n3,{mark},a\n4,1.5,{mark}\n")
    assert [column.name for column in dboost.inspect(path).columns if column.role == "unusable"] == ["x"]
    assert read(path, missing=[mark])["x"] == [None, None, None, 1.5]
