"""The MLflow flavour."""

import json
import sys

import mlflow
import numpy as np
import pytest
from mlflow.pyfunc import scoring_server

import dboost
from tests.tables import orders


@pytest.fixture(autouse=True)
def _offline(monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "runs").as_uri())
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setattr("sys.path", list(sys.path))  # MLflow adds the stored code to it.


def test_a_logged_model_is_loaded_and_served(tmp_path):
    frame = orders(1000).astype({"region": "category"}).assign(count=np.arange(1000))
    model = dboost.train(
        frame.assign(amount=np.where(frame["amount"] > 2, "high", "low")), "amount", n_estimators=9
    )
    with mlflow.start_run():
        logged = dboost.mlflow.log_model(model, name="model")
    assert logged.signature.inputs.input_names() == model.feature_names
    np.testing.assert_array_equal(
        dboost.mlflow.load_model(logged.model_uri).predict_raw(frame), model.predict_raw(frame)
    )
    served = mlflow.pyfunc.load_model(logged.model_uri)
    np.testing.assert_array_equal(served.predict(frame), model.predict(frame))
    records = json.loads(frame[:50].to_json(orient="records", date_format="iso"))
    request = json.dumps({"dataframe_records": records, "params": {"method": "predict_proba"}})
    reply = scoring_server.invocations(
        request, "application/json", served, served.metadata.get_input_schema()
    )
    np.testing.assert_array_equal(json.loads(reply.response)["predictions"], model.predict_proba(frame[:50]))
    with pytest.raises(dboost.ParameterError, match="method must be one of"):
        served.predict(frame, params={"method": "save"})


def test_a_saved_model_brings_its_code_and_no_pickle(models, tmp_path):
    dboost.mlflow.save_model(models["amount"], folder := tmp_path / "saved")
    assert "dboost" not in (folder / "requirements.txt").read_text()
    assert {x.suffix for x in (folder / "code").rglob("*") if x.is_file()} == {".py", ".html", ".typed"}
    assert dboost.mlflow.load_model(folder).history == models["amount"].history
