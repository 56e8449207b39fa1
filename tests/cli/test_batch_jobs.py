"""Config files, waiting for workers, and completion."""

import json
import re
from pathlib import Path

import dask
import numpy as np
import pytest
import xgboost
from click.testing import CliRunner

import dboost
from dboost.cli.commands import commands
from tests.files import write_parquet
from tests.settings import PLAIN
from tests.tables import FEATURES

MANUAL = Path(__file__).parents[2] / "docs" / "batch.md"


@pytest.fixture(autouse=True)
def _in_a_folder_with_the_manuals_job(table, tmp_path, monkeypatch):
    flights = table.select([*FEATURES, "amount", "flag"]).rename_columns(
        {"amount": "minutes", "flag": "delayed"}
    )
    write_parquet(flights, tmp_path / "train.parquet")
    (tmp_path / "job.toml").write_text(re.search(r"```toml\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1])
    monkeypatch.chdir(tmp_path)


def run(*arguments):
    result = CliRunner().invoke(commands, [*arguments, "--config=job.toml", "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def test_the_manuals_job_runs_and_flags_override_it():
    assert run("train", "--n-estimators=3", "--exclude=minutes", "--exclude=noise")["rounds"] == 3
    model = dboost.load("model.json")
    assert model.parameters["monotone_constraints"] == {"level": 1} and "noise" not in model.feature_names
    assert run("predict")["rows"] == 6000
    assert "Binning" in Path(run("report")["out"]).read_text()


def test_the_times_of_another_model_are_not_shown(models):
    run("train", "--n-estimators=3")
    models["flag"].save("model.json")
    dboost.report("model.json", "report.html")
    assert "No times came" in Path("report.html").read_text()


def test_a_cluster_on_the_command_line_replaces_the_files(two_workers):
    Path("job.toml").write_text(
        '\ufeffscheduler-file = "absent.json"\r\nmin_workers = 2\r\ndata = ["train.parquet"]'
    )
    assert run("inspect", f"--scheduler={two_workers.scheduler.address}")["rows"] == 6000


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("eta = 0.1", "dboost calls it 'learning_rate'"),
        ("[trian]", "Did you mean 'train'"),
        ("[predict]\nn_estimators = 1", "'n_estimators' in [predict]"),
        ("target = delayed", "line 1"),
        ("train = 3", "must be a table"),
    ],
)
def test_a_bad_file_is_a_usage_error(text, complaint):
    Path("job.toml").write_text(text)
    result = CliRunner().invoke(commands, ["train", "--config=job.toml"])
    assert (result.exit_code, complaint in result.stderr) == (2, True)


def test_too_few_workers_are_waited_for_only_so_long(two_workers):
    with pytest.raises(dboost.ClusterError, match="2 of the 3 workers"):
        dboost.train("train.parquet", "delayed", client=two_workers, min_workers=3, worker_wait=0.2)
    with pytest.raises(dboost.ParameterError, match="needs a cluster"):
        dboost.train("train.parquet", "delayed", min_workers=3)


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("rep", "plain,report"), ("train --objective po", "plain,poisson"), ("report mo", "file,mo")],
)
def test_the_shell_completes(typed, offered):
    shell = {
        "_DBOOST_COMPLETE": "bash_complete",
        "COMP_WORDS": f"dboost {typed}",
        "COMP_CWORD": str(len(typed.split())),
    }
    assert CliRunner().invoke(commands, env=shell, prog_name="dboost").stdout.split() == [offered]


def test_an_export_has_the_models_contributions(table):
    columns = [name for name in FEATURES if name != "moment"]  # Too fine for float32.
    model = dboost.train(table, "grade", features=columns, **PLAIN)
    model.save("model.json")
    booster = xgboost.Booster(model_file=run("export", "--format=xgboost", "--out=theirs.json")["out"])
    frame = table.select(columns).to_pandas().astype({"colour": "category"})
    theirs = booster.predict(xgboost.DMatrix(frame, enable_categorical=True), pred_contribs=True)
    np.testing.assert_allclose(model.contributions(table), theirs, atol=1e-5)


@pytest.mark.parametrize(
    ("protocol", "complaint"), [("tls", "needs a certificate"), ("tcp", "requires encryption")]
)
def test_an_address_at_odds_with_the_tls_settings_is_named(protocol, complaint):
    with (
        dask.config.set({"distributed.comm.require-encryption": True}),
        pytest.raises(dboost.ClusterError, match=complaint),
    ):
        dboost.inspect("train.parquet", client=f"{protocol}://127.0.0.1:9")
