"""Quick checks of the recipes in cluster/. `scripts/drill` runs them."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from dboost.cli.commands import commands

RECIPES = Path(__file__).parent.parent / "cluster"


def manifest(kind):
    items = yaml.safe_load_all((RECIPES / "kubernetes" / "job.yaml").read_text())
    return next(item for item in items if item["kind"] == kind)


@pytest.mark.parametrize("recipe", ["compose", "gpu", "kubernetes", "laptop", "slurm", "tls"])
def test_a_job_names_only_flags_that_exist(recipe):
    if recipe == "kubernetes":
        job = tomllib.loads(manifest("ConfigMap")["data"]["job.toml"])
    else:
        job = tomllib.loads((RECIPES / recipe / "job.toml").read_text())
    tables = {step: job.pop(step) for step in ("train", "predict", "report")}
    for step, table in tables.items():
        assert {*job, *table} <= {flag.name for flag in commands.commands[step].params}


def test_containers_are_closed_to_the_outside():
    compose = yaml.safe_load((RECIPES / "compose" / "compose.yaml").read_text())
    assert compose["networks"]["default"]["internal"]
    assert not any("ports" in service for service in compose["services"].values())
    job, policy = manifest("DaskJob"), manifest("NetworkPolicy")["spec"]
    assert job["spec"]["cluster"]["spec"]["scheduler"]["service"]["type"] == "ClusterIP"
    own = {"matchLabels": {"dask.org/cluster-name": job["metadata"]["name"]}}
    assert (policy["podSelector"], policy["ingress"]) == (own, [{"from": [{"podSelector": own}]}])


def has_openssl_3():
    version = shutil.which("openssl") and subprocess.check_output(["openssl", "version"])
    return os.name == "posix" and version and version.startswith(b"OpenSSL 3")


@pytest.mark.skipif(not has_openssl_3(), reason="needs OpenSSL 3")
def test_keys_are_private_and_never_replaced_and_dask_finds_them(tmp_path):
    make = [RECIPES / "tls" / "make-certificates", tmp_path / "keys"]
    subprocess.run([*make, "first"], check=True)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.pem")}
    assert subprocess.run([*make, "second", "first"], capture_output=True).returncode
    assert all(path.read_bytes() == content for path, content in before.items())
    assert {path.stat().st_mode & 0o777 for path in tmp_path.rglob("*key.pem")} == {0o600}
    probe = "from distributed import Security; assert Security().get_connection_args('client')['ssl_context']"
    keys = tmp_path / "keys" / "second"
    subprocess.run([RECIPES / "tls" / "with-tls", keys, sys.executable, "-c", probe], check=True)
