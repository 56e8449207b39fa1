"""A CSV file as people save it gives the clean file's table, or an error that names the way out."""

import gzip
import lzma

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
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
        pytest.param("long title.csv", "# A note\n" * 300 + CLEAN, id="long title"),
        ("padded title.csv", "Sales,,,\n,,,\n" + CLEAN),
        ("excel.csv", "sep=;\n" + CLEAN.replace(",", ";")),
        ("wide.csv", CLEAN.encode("utf-16")),
        ("mac.csv", CLEAN.replace("\n", "\r")),
        ("question.csv", CLEAN.replace(",,", ",?,")),
        ("commas.tsv", CLEAN.replace(",", "\t").replace(".", ",")),
        ("totals.csv", CLEAN + "Total,2.75,,\n,,,\n"),
        ("fence.csv", f"```csv\n{CLEAN}```\n"),
        ("wide digits.csv", CLEAN.replace("2.25", "\uff12\uff0e\uff12\uff15")),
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
        ("Counts,,Places,\n" + CLEAN, "no name.*skip_rows", {"skip_rows": 1}),
        (
            CLEAN.replace(",,", ",\u2026,").encode("cp1252"),
            "encoding",
            {"encoding": "cp1252", "missing": ["\u2026"]},
        ),
        (CLEAN.replace(",,", ",lost,"), r"'x'.*'lost' in .*t.csv.*missing", {"missing": ["lost"]}),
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
    # Gzip stores the time, so an id made of its bytes would differ between the processes that run the tests.
    ids=["short row", "open quote", "long row", "cut gzip"],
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


def test_integers_that_no_integer_type_holds_are_floats(tmp_path):
    files = [write(tmp_path / "a.csv", "n,y\n-1,1\n"), write(tmp_path / "b.csv", f"n,y\n{2**64 - 1},1\n")]
    assert read(files)["n"] == [-1.0, 2.0**64]


def test_a_padded_number_may_stand_for_missing(tmp_path):
    path = write(tmp_path / "t.csv", "n,x\n1, -999\n-999 ,0.5\n")
    assert read(path, missing=["-999"]) == {"n": [1, None], "x": [None, 0.5]}


def test_texts_that_look_alike_stay_apart_as_in_any_other_format(tmp_path):
    texts = ["Le Caf\u00e9", "Le\u00a0Cafe\u0301"]
    path = write(tmp_path / "t.csv", "c,n\n" + "".join(f"{text},1\n" for text in texts))
    assert read(path)["c"] == texts
    model = dboost.train(pa.table({"c": texts * 50, "y": [0.0, 9.0] * 50}), "y", n_estimators=3)
    np.testing.assert_array_equal(model.predict(path), model.predict(pa.table({"c": texts})))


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


def test_mistakes_say_what_to_do(tmp_path):
    path = write(tmp_path / "t.csv", CLEAN)
    with pytest.raises(dboost.DBoostError, match="delimiter"):
        read(path, delimter=";")


@pytest.mark.parametrize("mark", ["?", "-", "None", "\\N"])
def test_numbers_among_many_placeholders_do_not_become_categories(mark, tmp_path):
    path = write(tmp_path / "t.csv", f"n,x,c\n1,{mark},{mark}\n2,{mark},{mark}\n3,{mark},a\n4,1.5,{mark}\n")
    assert read(path)["x"] == [None, None, None, 1.5]
    assert read(path)["c"] == [mark, mark, "a", mark]


def test_parquet_under_a_vague_name_stays_parquet(tmp_path):
    pq.write_table(pa.table(TABLE), tmp_path / "t.data")
    assert read(tmp_path / "t.data") == TABLE


def test_text_under_an_unknown_name_says_how_to_name_it(tmp_path):
    with pytest.raises(dboost.DataError, match=r"end in \.csv"):
        read(write(tmp_path / "t.export", CLEAN))


@pytest.mark.parametrize(("delimiter", "line"), [(",", 2), (",", 5), (";", 3), ("\t", 7)])
def test_a_row_that_lacks_a_cell_is_named_by_its_line(delimiter, line, tmp_path):
    lines = ["a,b,c", *["1,2,x"] * 6]
    lines[line - 1] = "1,2"
    with pytest.raises(dboost.DataError, match=f"Line {line} of .*t.csv has 2 cells"):
        read(write(tmp_path / "t.csv", "\n".join(lines).replace(",", delimiter)))


@pytest.mark.parametrize("label", ["", "Summe", "Grand total"])
def test_a_row_of_totals_is_left_out(label, tmp_path, caplog):
    rows = "c,n,x\n" + "".join(f"a,{n},{n / 4}\n" for n in range(10))
    assert read(write(tmp_path / "t.csv", f"{rows}{label},45,11.25\n"))["n"] == list(range(10))
    assert "holds totals" in caplog.text
    assert read(write(tmp_path / "t.csv", f"{rows}b,44,11.5\n"))["n"] == [*range(10), 44]


def test_total_may_be_a_category(tmp_path):
    assert read(write(tmp_path / "t.csv", "fuel,n\nTotal,1\nShell,2\nEsso,4\nTotal,3\n"))["n"] == [1, 2, 4, 3]


@pytest.mark.parametrize("statistics", [False, True])
def test_the_models_types_and_categories_decide_at_prediction(statistics, tmp_path):
    table = pa.table({"land": ["NA", "SE", None] * 60, "n": [7, 8] * 90})
    labels = pa.array(np.tile([9.0, 5, 0], 60) + np.tile([0, 1], 90))
    model = dboost.train(
        table.append_column("y", labels), "y", n_estimators=9, category_statistics=statistics
    )
    expected = model.predict(pa.table({"land": ["NA", None, None], "n": [7, 8, None]}))
    path = write(tmp_path / "t.csv", "land,n\nNA,007\n,008\nnull,NA\n")
    np.testing.assert_array_equal(model.predict(path), expected)
    assert expected[0] > expected[1]


def test_a_partition_folder_is_read_in_the_models_type(tmp_path):
    for code, month, label in (("007", 1, 0), ("123", 2, 9)):
        (tmp_path / f"t/zip={code}").mkdir(exist_ok=True, parents=True)
        write(tmp_path / f"t/zip={code}/month={month}/p.csv", "y\n" + f"{label}\n" * 50)
    model = dboost.train(tmp_path / "t", target="y", valid=tmp_path / "t/zip=123", n_estimators=3)
    later = write(tmp_path / "t/zip=123/month=02/p.csv", "y\n0\n")
    assert model.predict(later) == model.predict(pa.table({"zip": ["123"], "month": [2]}))


@pytest.mark.parametrize(
    ("cell", "options", "text"),
    [
        ('"12" pipe', {}, "12 pipe"),
        ('12" pipe', {}, '12" pipe'),
        ('"a ""b"" c"', {"escape": '"'}, 'a "b" c'),
        (r'"a \"b\", c"', {}, 'a "b", c'),
        (r"a\,b", {"escape": "\\"}, "a,b"),
    ],
)
def test_quotes_and_escapes(cell, options, text, tmp_path):
    assert read(write(tmp_path / "t.csv", f"n,c\n1,{cell}\n2,z\n"), **options) == {
        "n": [1, 2],
        "c": [text, "z"],
    }


def test_a_compressed_file_of_several_blocks(tmp_path):
    rows = "".join(f"{n},{'x' * 500}\n" for n in range(20_000))
    assert read(write(tmp_path / "t.csv.gz", gzip.compress(f"n,c\n{rows}".encode(), 1)))["n"] == list(
        range(20_000)
    )


def test_a_missing_value_may_first_appear_late(tmp_path):
    found = read(write(tmp_path / "t.csv", "x,n,c,y\n" + "1.5,2,a,0\n" * 40_000 + "NA,N/A,null,1\n"))
    assert [values[-2:] for values in found.values()] == [[1.5, None], [2, None], ["a", None], [0, 1]]


def test_a_last_row_that_repeats_a_rare_value_is_no_total(tmp_path):
    rows = "".join(f"a,{100 * (n in (4, 11))}\n" for n in range(12))
    assert len(read(write(tmp_path / "t.csv", f"c,refund\n{rows}"))["refund"]) == 12


def test_one_misspelt_number_does_not_make_codes(tmp_path):
    rows = "".join(f"{n},1\n" for n in range(500))
    with pytest.raises(dboost.DataError, match="looks like numbers or dates, but holds '10K'"):
        read(write(tmp_path / "t.csv", f"n,y\n{rows}10K,1\n"))


def test_prediction_scores_every_row_and_guesses_no_decimal_mark(tmp_path):
    rows = "".join(f"BP;{price};{y}\n" for y, price in enumerate(["12.500", "1.234.567"] * 5))
    model = dboost.train(write(tmp_path / "t.csv", f"brand;price;y\n{rows}"), "y", n_estimators=1)
    assert len(model.predict(write(tmp_path / "a.csv", "brand;price\nShell;1\nBP;2\nTotal;3\n"))) == 3
    with pytest.raises(dboost.DataError, match="two ways"):
        model.predict(write(tmp_path / "b.csv", "brand;price\nBP;12.500\n"))
