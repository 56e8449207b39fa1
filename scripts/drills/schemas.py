"""The recipes that need a container engine, checked against their schemas."""

import shutil
from importlib.metadata import distribution
from typing import Any

import yaml

from .common import RECIPES, check, run, say

DEFINITION = "dask_kubernetes/operator/deployment/helm/dask-kubernetes-operator/crds/daskjob.yaml"


def drill() -> None:
    import jsonschema
    import kubernetes_validate

    operator = distribution("dask-kubernetes")
    (version,) = yaml.safe_load(operator.locate_file(DEFINITION).read_text())["spec"]["versions"]
    schema = closed(version["schema"]["openAPIV3Schema"]["properties"]["spec"])
    for item in yaml.safe_load_all((RECIPES / "kubernetes" / "job.yaml").read_text()):
        if item["kind"] == "DaskJob":
            check(item["apiVersion"] == f"kubernetes.dask.org/{version['name']}", "the operator has this API")
            jsonschema.Draft4Validator(schema).validate(item["spec"])
            say(f"ok: the DaskJob fits the schema of dask-kubernetes {operator.version}")
        else:
            release = kubernetes_validate.latest_version()
            kubernetes_validate.validate(item, release, strict=True)
            say(f"ok: the {item['kind']} fits the schema of Kubernetes {release}")

    compose = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    run("env", "JOB_FOLDER=/job", *compose, "--file", RECIPES / "compose" / "compose.yaml", "config")
    say(f"ok: {run(*compose, 'version').strip()} accepts compose.yaml")


def closed(schema: Any) -> Any:
    """Return a copy of the schema that rejects any field which it does not list."""
    if not isinstance(schema, dict):
        return schema
    schema = {key: closed(value) for key, value in schema.items()}
    return {"additionalProperties": False} | schema if "properties" in schema else schema
