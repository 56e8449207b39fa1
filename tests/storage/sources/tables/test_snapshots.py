"""Delta and Iceberg tables give the rows that their own libraries give."""

import datetime as dt
import json
import shutil
import zlib
from decimal import Decimal

import fsspec
import numpy as np
import pyarrow as pa
import pytest
from deltalake import DeltaTable, WriterProperties, write_deltalake
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.transforms import DayTransform
from pyiceberg.types import DateType, DecimalType, LongType, StringType
from pyroaring import BitMap64

import dboost
from benchmarks.commands.fetching import measure
from benchmarks.data.delta import WITH_VECTORS, commit, delete_from_delta
from benchmarks.data.iceberg import create_iceberg, delete_from_iceberg
from benchmarks.local_s3 import local_s3
from dboost.storage.sources import open_source
from dboost.storage.sources.tables import snapshot
from dboost.training.protocol.source import ReadLimits
from tests.storage.sources.filters.test_filters import filtered, ids
from tests.storage.sources.reading import read_all, write

START = dt.datetime(2026, 1, 1, microsecond=999)
ROWS = pa.table(
    {
        "id": np.arange(96),
        "at": [START + dt.timedelta(hours=row) for row in range(96)],
        "a": np.arange(96, dtype=np.int32) % 5,
        "b": np.arange(96) / 2,
        "part": [f"p {row // 24}" for row in range(96)],
    }
)
# These are the first and the last row, a whole file, a whole row group, and some others.
DELETED = np.array([0, 3, 4, *range(24, 48), *range(56, 64), 95])
LIVE = sorted(set(range(96)) - set(DELETED))


def by_id(rows):
    return pa.table(pa.table(rows).to_pydict()).sort_by("id").to_pydict()


def write_delta(folder, rows=ROWS, mode="none"):
    settings, groups = (
        WITH_VECTORS | {"delta.columnMapping.mode": mode},
        WriterProperties(max_row_group_size=8),
    )
    write_deltalake(folder, rows, partition_by=["part"], configuration=settings, writer_properties=groups)


@pytest.mark.parametrize(("mode", "inline"), [("none", False), ("name", True), ("id", False)])
def test_delta_leaves_out_what_its_vectors_delete(mode, inline, tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot, "_CARRIED_BYTES", 10**6 * (mode == "none"))
    write_delta(tmp_path, mode=mode)
    delete_from_delta(tmp_path, DELETED, inline)
    source = open_source(tmp_path)
    assert read_all(source) == by_id(DeltaTable(tmp_path).scan()) == ROWS.take(LIVE).to_pydict()
    for start in range(0, len(LIVE), 7):
        assert (
            read_all(source.slice(start, start + 9), ["id"], ReadLimits(3))["id"] == LIVE[start : start + 9]
        )
    assert ids(tmp_path, "b BETWEEN 26 AND 33 AND part <> 'p 0'") == [52, 53, 54, 55, 64, 65, 66]
    assert ids(tmp_path, "at > '2026-01-01 23:00:00.0005' AND id < 30") == [23]
    assert (
        ids(tmp_path, "id < 5", version=0)
        == ids(DeltaTable(tmp_path), "id < 5", version=0)
        == [0, 1, 2, 3, 4]
    )
    assert ids(tmp_path, "part = 'p 9'") == ids(tmp_path, "part = 'p 1'") == []
    assert open_source(DeltaTable(tmp_path, version=0)).rows == 96


@pytest.mark.parametrize("mode", ["name", "id"])
def test_delta_columns_keep_their_values_when_renamed(mode, tmp_path):
    nested = ROWS.append_column("size", [[{"width": 1}] * 96]).append_column("pair", [[[1, 2]] * 96])
    write_delta(tmp_path, nested, mode)
    lines = map(json.loads, (tmp_path / "_delta_log" / f"{0:020}.json").read_text().splitlines())
    (metadata,) = (line["metaData"] for line in lines if "metaData" in line)
    fields = (schema := json.loads(metadata["schemaString"]))["fields"]
    fields[2]["name"], fields[3]["name"], fields[6]["name"] = "b", "a", "two"
    fields[5]["type"]["fields"][0]["name"] = "depth"
    commit(tmp_path, [{"metaData": metadata | {"schemaString": json.dumps(schema)}}])
    found = read_all(open_source(tmp_path))
    assert list(found) == ["id", "at", "b", "a", "size.depth", "two[0]", "two[1]", "part"]
    assert (found["a"], found["b"], found["two[1]"]) == (
        ROWS["b"].to_pylist(),
        ROWS["a"].to_pylist(),
        [2] * 96,
    )
    assert ids(tmp_path, "a > 47 AND size.depth = 1") == [95]
    assert open_source(tmp_path).fingerprint != filtered(tmp_path, None, version=0).fingerprint


@pytest.mark.skipif(int(pa.__version__.split(".")[0]) < 21, reason="This PyArrow cannot write string views.")
def test_rows_are_deleted_from_files_of_string_views(tmp_path):
    rows = {"id": [0, 1], "word": ["a", "b"], "pair": [["c"], ["d"]], "size": [{"unit": "e"}, {"unit": "f"}]}
    write_deltalake(tmp_path, pa.table(rows), configuration=WITH_VECTORS)
    view, (file,) = pa.string_view(), tmp_path.glob("*.parquet")
    types = [pa.int64(), view, pa.list_(view), pa.struct({"unit": view})]
    write(file, pa.table(rows, pa.schema(zip(rows, types, strict=True))))
    delete_from_delta(tmp_path, [0])
    assert read_all(open_source(tmp_path)) == {"id": [1], "word": ["b"], "pair[0]": ["d"], "size.unit": ["f"]}


def test_delta_refuses_by_name(tmp_path):
    write_delta(tmp_path)
    delete_from_delta(tmp_path, DELETED)
    with pytest.raises(dboost.DataError, match="version 7 of a Delta table"):
        filtered(tmp_path, None, version=7)
    (vectors,) = tmp_path.glob("ab/*.bin")
    vectors.write_bytes(vectors.read_bytes()[:-6] + bytes(6))
    with pytest.raises(dboost.DataError, match=f"{vectors.name} as a deletion vector: its checksum"):
        open_source(tmp_path)
    features = dict.fromkeys(["readerFeatures", "writerFeatures"], ("timestampNtz", "timeMachine"))
    commit(tmp_path, [{"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}}])
    with pytest.raises(dboost.DataError, match="timeMachine"):
        open_source(tmp_path)


def test_iceberg_follows_deletes_and_changes_of_schema(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot, "_CARRIED_BYTES", 0)
    table = create_iceberg(folder := tmp_path / "table", ROWS.schema, ("at", DayTransform(), "day"))
    table.append(ROWS[:48])
    table.append(ROWS[48:])
    whole = table.current_snapshot().snapshot_id
    delete_from_iceberg(table, DELETED[:-3])
    delete_from_iceberg(table, DELETED[-5:])
    assert read_all(open_source(table)) == ROWS.take(LIVE).to_pydict()
    with table.update_schema() as change:
        change.update_column("a", LongType()).rename_column("b", "c").delete_column("part")
    with table.update_schema() as change:
        change.rename_column("a", "b").add_column("part", StringType())
    table.append(
        pa.table({"id": [96], "at": [START + dt.timedelta(9)], "b": [2**40], "c": [0.5], "part": ["new"]})
    )
    assert read_all(open_source(folder)) == by_id(table.scan().to_arrow())
    assert ids(table.metadata_location, "part IS NOT NULL OR (b = 4 AND c < 6)") == [9, 96]
    assert read_all(filtered(folder, None, version=whole)) == ROWS.to_pydict()
    # A copy reads its own files, and never opens those of the days that the filter leaves out.
    shutil.move(folder, copy := tmp_path / "copy")
    shutil.rmtree(copy / "data" / "day=2026-01-01")
    assert ids(copy, "at >= '2026-01-04 22:00'") == [94, 96]
    assert ids(copy, "at < '2025-01-01'") == []


def test_iceberg_reads_added_files_by_their_names(tmp_path):
    table = create_iceberg(tmp_path / "table", ROWS.schema)
    table.add_files([str(write(tmp_path / "outside.parquet", ROWS))])
    with table.update_schema() as change:
        change.rename_column("a", "renamed")
    assert read_all(open_source(table)) == table.scan().to_arrow().to_pydict()


def write_puffin(path, data_file, rows):
    """Write a deletion vector as Iceberg's specification lays it out, after one for some other file."""
    content, blobs = b"PFA1", []
    for name, positions in (("other.parquet", [1, 2]), (data_file, rows.tolist())):
        vector = bytes.fromhex("d1d33964") + BitMap64(positions).serialize()
        blob = len(vector).to_bytes(4) + vector + zlib.crc32(vector).to_bytes(4)
        notes = {"referenced-data-file": name, "cardinality": str(len(positions))}
        place = {"offset": len(content), "length": len(blob), "snapshot-id": -1, "sequence-number": -1}
        blobs.append({"type": "deletion-vector-v1", "fields": [], "properties": notes, **place})
        content += blob
    footer = json.dumps({"blobs": blobs}).encode()
    path.write_bytes(content + b"PFA1" + footer + len(footer).to_bytes(4, "little") + bytes(4) + b"PFA1")


def test_iceberg_version_3_has_deletion_vectors_and_defaults(tmp_path):
    """PyIceberg cannot write version 3, so the last metadata file is edited into it."""
    (table := create_iceberg(tmp_path, ROWS.schema, "part")).append(ROWS)
    delete_from_iceberg(table, DELETED, write_puffin, file_format=FileFormat.PUFFIN)
    types = {"n": LongType(), "word": StringType(), "day": DateType(), "price": DecimalType(5, 2)}
    with table.update_schema() as change:
        for name, own in types.items():
            change.add_column(name, own)
    table.append(pa.table({"id": [96, 97], "part": ["q", "q"], "n": [None, 8], "word": [None, "b"]}))
    with open(table.metadata_location) as file:
        metadata = json.load(file) | {"format-version": 3, "next-row-id": 0}
    for field, default in zip(
        metadata["schemas"][-1]["fields"][5:], [7, "a", "2026-03-01", "1.50"], strict=True
    ):
        field["initial-default"] = default
    with open(table.metadata_location, "w") as file:
        json.dump(metadata, file)
    found = read_all(open_source(tmp_path))
    assert found["id"] == [*LIVE, 96, 97]
    assert (found["n"], found["word"]) == ([7] * len(LIVE) + [None, 8], ["a"] * len(LIVE) + [None, "b"])
    assert (found["day"][0], found["price"][0]) == (dt.date(2026, 3, 1), Decimal("1.50"))
    assert ids(tmp_path, "n = 7 AND word = 'a' AND day = '2026-03-01' AND id > 90") == [91, 92, 93, 94]
    assert ids(tmp_path, "n IS NULL") == [96]


@pytest.mark.parametrize("file_format", [FileFormat.ORC, FileFormat.AVRO])
def test_iceberg_refuses_other_formats_only_where_they_are_needed(file_format, tmp_path):
    (table := create_iceberg(tmp_path, ROWS.schema, "part")).append(ROWS)
    last = max((task.file for task in table.scan().plan_files()), key=lambda file: file.partition[0])
    sizes = {"record_count": 1, "file_size_in_bytes": 1, "partition": last.partition}
    other = DataFile.from_args(
        content=DataFileContent.DATA, file_path=f"{tmp_path}/other", file_format=file_format, **sizes
    )
    other.spec_id = last.spec_id
    with table.transaction() as change, change.update_snapshot().fast_append() as append:
        append.append_data_file(other)
    with pytest.raises(dboost.DataError, match=f"has {file_format.name} files"):
        open_source(table)
    assert ids(table, "part = 'p 0' AND id < 2") == [0, 1]


def test_iceberg_refuses_by_name(tmp_path):
    table = create_iceberg(tmp_path, ROWS.schema)
    with pytest.raises(dboost.DataError, match="holds no rows"):
        open_source(tmp_path)
    table.append(ROWS)
    with pytest.raises(dboost.DataError, match="no snapshot with the id 7"):
        filtered(table, None, version=7)
    with pytest.raises(dboost.DataError, match="Pass the whole table"):
        open_source(tmp_path / "data")
    delete_from_iceberg(table, DELETED, content=DataFileContent.EQUALITY_DELETES)
    with pytest.raises(dboost.DataError, match="has equality deletes"):
        open_source(tmp_path)
    shutil.copy(table.metadata_location, table.metadata_location.replace(".metadata", "-rival.metadata"))
    with pytest.raises(dboost.DataError, match="Only its catalog knows"):
        open_source(tmp_path)


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_a_job_keeps_its_snapshot_while_the_table_is_written_to(kind, cluster, tmp_path):
    if kind == "delta":
        write_delta(tmp_path)
        delete_from_delta(tmp_path, DELETED)
        version, overwrite = 1, lambda: write_deltalake(tmp_path, ROWS[:9], mode="overwrite")
    else:
        (table := create_iceberg(tmp_path, ROWS.schema, "part")).append(ROWS)
        delete_from_iceberg(table, DELETED)
        version, overwrite = table.current_snapshot().snapshot_id, lambda: table.overwrite(ROWS[:9])

    def disturb(state):
        if not disturbed:
            disturbed.extend([overwrite(), cluster.resize(1)])

    disturbed, settings = [], {"target": "b", "n_estimators": 3}
    model = dboost.train(tmp_path, where="a > 0", client=cluster.client, callbacks=[disturb], **settings)
    expected = dboost.train(ROWS.take([row for row in LIVE if row % 5]), **settings)
    again = dboost.train(tmp_path, where=model.origin.where, version=model.origin.version, **settings)
    assert (model.origin.version, open_source(tmp_path).rows) == (version, 9)
    assert model.predict(ROWS).tolist() == again.predict(ROWS).tolist() == expected.predict(ROWS).tolist()


@pytest.fixture(scope="module")
def store():
    with local_s3() as store:
        yield store


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_a_filter_fetches_little_more_than_its_rows(kind, store, tmp_path):
    found = measure(store, tmp_path, kind, days=8, chosen=2, rows=10_000, batch=4)
    assert found.is_same_model
    assert found.fetched_bytes < 1.2 * found.plain_bytes


def test_table_objects_bring_their_credentials(store, tmp_path):
    key, secret, endpoint = (store.options[name] for name in ("key", "secret", "endpoint_url"))
    (filesystem := fsspec.filesystem("s3", skip_instance_cache=True, **store.options)).mkdir("objects")
    for rows in (ROWS[:10], ROWS[10:20], ROWS[20:30]):
        write_deltalake(tmp_path, rows, mode="append")
        DeltaTable(tmp_path).create_checkpoint()
    filesystem.put(f"{tmp_path}/", "objects/delta", recursive=True)
    own = {"AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": secret, "AWS_ENDPOINT_URL": endpoint}
    own |= {"AWS_REGION": "us-east-1", "AWS_ALLOW_HTTP": "true"}
    assert sorted(ids(DeltaTable("s3://objects/delta", storage_options=own), "id > 27")) == [28, 29]
    assert dboost.inspect("s3://objects/delta", version=1, storage_options=store.options).rows == 20
    own = {"s3.access-key-id": key, "s3.secret-access-key": secret, "s3.endpoint": endpoint}
    own |= {"py-io-impl": "pyiceberg.io.fsspec.FsspecFileIO"}
    (table := create_iceberg("s3://objects/iceberg", ROWS.schema, **own)).append(ROWS)
    assert ids(table, "id > 93") == [94, 95]
