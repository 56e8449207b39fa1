"""Table formats, whose folders keep superseded files."""

import datetime as dt
import json
from pathlib import Path

import pyarrow as pa
import pytest

import dboost
from dboost.errors import DataError
from dboost.storage.sources import open_source
from dboost.storage.sources.tables import snapshot
from tests.storage.sources.reading import columns_of, read_all, write


def test_delta_gives_only_live_rows(tmp_path: Path) -> None:
    deltalake = pytest.importorskip("deltalake")
    deltalake.write_deltalake(tmp_path, pa.table({"x": [0], "key": ["old"]}), partition_by=["key"])
    live = pa.table({"x": [1, 2, 3, 4], "key": ["007", "a b/c%20", "10", None]})
    deltalake.write_deltalake(tmp_path, live, partition_by=["key"], mode="overwrite")
    assert pa.table(read_all(open_source(tmp_path))).sort_by("x") == live
    for fragment in ("*/*.parquet", "key=old"):
        with pytest.raises(DataError, match="keeps deleted rows"):
            open_source(tmp_path / fragment)


def test_delta_may_allow_deletion_vectors_that_it_does_not_use(tmp_path: Path) -> None:
    deltalake = pytest.importorskip("deltalake")
    deltalake.write_deltalake(
        tmp_path, pa.table({"x": [1]}), configuration={"delta.enableDeletionVectors": "true"}
    )
    assert read_all(open_source(tmp_path)) == {"x": [1]}


def field(name, kind):
    return {"name": name, "type": kind, "nullable": True, "metadata": {}}


def write_log(folder, fields):
    """One commit that adds every file in the folder."""
    metadata = {
        "id": "t",
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json.dumps({"type": "struct", "fields": fields}),
        "partitionColumns": [],
        "configuration": {},
    }
    actions = [{"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}}, {"metaData": metadata}]
    for file in folder.iterdir():
        facts = {"size": file.stat().st_size, "modificationTime": 1, "dataChange": True}
        actions.append({"add": {"path": file.name, "partitionValues": {}, **facts}})
    (folder / "_delta_log").mkdir()
    (folder / "_delta_log" / f"{'0' * 20}.json").write_text("\n".join(map(json.dumps, actions)))


def test_delta_has_the_columns_and_types_of_its_schema(tmp_path):
    pytest.importorskip("deltalake")
    early, late = (dt.datetime(year, 12, 31, tzinfo=dt.UTC) for year in (2020, 9999))
    old = {"_change_type": ["insert"], "AT": [late], "size": [{"width": 1, "dropped": 2}]}
    write(tmp_path / "1.parquet", old, use_deprecated_int96_timestamps=True, store_schema=False)
    write(tmp_path / "2.parquet", {"_row-id-col-7": [5], "at": [early], "pair": [[1.0, 2.0]], "size": [None]})
    fields = [
        field("pair", {"type": "array", "elementType": "double", "containsNull": True}),
        field("added", "string"),
        field("at", "timestamp"),
        field("size", {"type": "struct", "fields": [field("width", "long")]}),
    ]
    write_log(tmp_path, fields)
    source = open_source(tmp_path)
    assert list(read_all(source).items()) == [
        ("pair[0]", [None, 1]),
        ("pair[1]", [None, 2]),
        ("added", [None, None]),
        ("at", [late, early]),
        ("size.width", [1, None]),
    ]
    assert columns_of(source)["added"].type == pa.string()
    assert read_all(source, ["added"]) == {"added": [None, None]}


@pytest.mark.parametrize("more", [{"_row-id-col-1": range(300)}, {}])
def test_data_that_was_kept_by_the_files_columns_gives_the_schemas_model(more, tmp_path, monkeypatch):
    pytest.importorskip("deltalake")
    columns = {"x": [row % 7 for row in range(300)], "y": range(300)}
    table = write(tmp_path / "table" / "1.parquet", {**columns, **more}).parent
    write_log(table, [field("x", "long"), field("y", "long"), field("added", "string")])
    with monkeypatch.context() as patch:
        patch.setattr(snapshot, "conform_layouts", lambda layouts, *_: {x: x for x in layouts})
        dboost.prepare(table, "y", keep=tmp_path / "kept").close()
    with dboost.prepare(table, "y", keep=tmp_path / "kept") as kept:
        found, expected = dboost.train(kept, n_estimators=2), dboost.train(table, "y", n_estimators=2)
    assert found.predict(table).tolist() == expected.predict(table).tolist()


TABLES = {
    "Hudi": {".hoodie/hoodie.properties": ""},
    "Spark stream": {"_spark_metadata/0": "v1"},
    "Paimon": {"schema/schema-0": "{}", "snapshot/LATEST": "1", "manifest/list": ""},
    "Hive": {"base_0000005/_orc_acid_version": "2", "delta_0000001_0000001_0000/_orc_acid_version": "2"},
    "Databricks": {"_started_7": "", "part-0-tid-7-a.parquet": ""},
}


@pytest.mark.parametrize("kind", TABLES)
def test_other_tables_are_refused_whole_and_in_part(kind, tmp_path):
    table = tmp_path / "lake" / "table"
    files = [write(table / "2024" / "01" / name, {"x": [1]}) for name in ("a.parquet", "b.parquet")]
    for name, text in TABLES[kind].items():
        (table / name).parent.mkdir(exist_ok=True)
        (table / name).write_text(text)
    (link := tmp_path / "link").symlink_to(table / "2024" / "01")
    for whole in (table, table.parent):
        with pytest.raises(DataError, match=f"{kind}.* Export"):
            open_source(whole)
    for fragment in (table / "2024" / "01", table / "*/*/a.parquet", tmp_path / "lake/**/a.*", link, files):
        with pytest.raises(DataError, match=r"keeps deleted rows\. Export"):
            open_source(fragment)
    write(tmp_path / "lake" / "plain" / "a.parquet", {"x": [1]})
    for plain in (files[0], table / ".." / "plain", write(table / "_mine" / "a", {"x": [1]}).parent):
        assert read_all(open_source(plain)) == {"x": [1]}


def test_databricks_output_is_refused_only_while_it_has_dead_files(tmp_path):
    old, new = (
        write(tmp_path / f"part-0-tid-{write_id}-a.parquet", {"x": [write_id]}) for write_id in (1, 2)
    )
    (tmp_path / "_started_2").touch()
    (tmp_path / "_committed_2").write_text(json.dumps({"added": [new.name], "removed": [old.name]}))
    with pytest.raises(DataError, match="Databricks"):
        open_source(tmp_path)
    old.unlink()
    assert read_all(open_source(tmp_path)) == {"x": [2]}
