"""Model files, whole and damaged."""

import hashlib
import json
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

import dboost
from dboost.model.digest import DIGEST
from tests.files import write_parquet


@pytest.fixture
def saved(models, tmp_path):
    models["grade"].save(tmp_path / "model.json")
    return tmp_path / "model.json"


@pytest.mark.parametrize("target", ["amount", "flag", "grade"])
def test_a_model_survives_saving_and_pickling(target, models, table, tmp_path):
    model = models[target]
    model.save(tmp_path / "model.json")
    for copy in (dboost.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict_raw(table), model.predict_raw(table), strict=True)
        np.testing.assert_array_equal(copy.predict(table), model.predict(table), strict=True)
        for name in ("history", "parameters", "feature_names", "best_iteration"):
            assert getattr(copy, name) == getattr(model, name)
        assert copy.feature_importances() == model.feature_importances()


def test_a_failed_save_leaves_the_old_file_alone(saved, models, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(dboost.StorageError, match="No space"):
        models["flag"].save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


@pytest.mark.parametrize("content", [b"", b"[]", b"{}", b"\xff\xfe\x00", b'{"format": "dboost-model", "ver'])
def test_other_files_are_not_models(content, saved):
    saved.write_bytes(content)
    with pytest.raises(dboost.ModelError, match=r"model\.json"):
        dboost.load(saved)


@pytest.mark.parametrize(
    ("path", "value", "complaint"),
    [
        (["version"], 999, "Upgrade"),
        (["best_iteration"], 999, "damaged"),
        (["link"], "unheard of", "damaged"),
        (["base_score"], [0.0], "damaged"),
        (["features"], [], "damaged"),
        (["parameters", "random_state"], float("inf"), "damaged"),
        (["parameters", "objective"], "quantile", "quantiles do not fit"),
        (["target", "classes", "values", 1], {}, "not of one type"),
        (["target", "classes", "values", 1], "\ud800", "damaged"),
        (["rounds", 0], [], "damaged"),
        (["rounds", 0, 0, "left", 0], 10**6, "damaged"),
        (["rounds", 0, 0, "left", 1], 1, "damaged"),
        (["rounds", 0, 0, "feature", 0], 999, "damaged"),
        (["rounds", 0, 0, "feature", 0], -1, "damaged"),
        (["rounds", 0, 0, "value", -1], None, "damaged"),
        (["rounds", 0, 0, "threshold"], [], "damaged"),
    ],
    ids=ascii,
)
def test_a_damaged_field_is_an_error_and_never_a_crash(path, value, complaint, saved):
    """In version 1, where no digest comes before the checks of each field."""
    document = part = json.loads(saved.read_text()) | {"version": 1}
    del document[DIGEST]
    for key in path[:-1]:
        part = part[key]
    part[path[-1]] = value
    saved.write_text(json.dumps(document))
    with pytest.raises(dboost.ModelError, match=complaint):
        dboost.load(saved)


def test_the_digest_is_that_of_the_file_without_it(saved):
    document = json.loads(saved.read_text())
    digest = document.pop("sha256")
    assert digest == hashlib.sha256(json.dumps(document, separators=(",", ":")).encode()).hexdigest()
    assert document["version"] == 2


def test_any_changed_byte_is_damage(saved):
    content = saved.read_bytes()
    for at in [*range(50), *range(50, len(content), len(content) // 100), *range(-80, 0)]:
        for damaged in (bytes([content[at] ^ 1]), bytes([content[at] ^ 3]), b""):
            saved.write_bytes(content[:at] + damaged + content[at:][1:])
            with pytest.raises(dboost.ModelError):
                dboost.load(saved)


def test_a_formatter_does_no_damage(table, tmp_path):
    table = table.append_column('a "b c\\', table["level"])
    model, path = dboost.train(table, "flag", features=table.column_names[-1], n_estimators=2), tmp_path / "m"
    model.save(path)
    path.write_text(json.dumps(json.loads(path.read_text()), indent=2) + "\r\n")
    np.testing.assert_array_equal(dboost.load(path).predict_raw(table), model.predict_raw(table))
    path.write_text(path.read_text().replace("b c", "bc"))
    with pytest.raises(dboost.ModelError, match="digest"):
        dboost.load(path)


def test_loading_and_predicting_do_not_import_distributed(saved, table, tmp_path):
    script = """
import sys, dboost
model, data, out = sys.argv[1:]
print(len(dboost.load(model).predict(data)), dboost.predict(model, data, out), "distributed" in sys.modules)
"""
    arguments = [saved, write_parquet(table, tmp_path / "table.parquet"), tmp_path / "scores"]
    output = subprocess.check_output([sys.executable, "-c", script, *arguments], text=True)
    assert output.split() == [str(len(table)), str(len(table)), "False"]
