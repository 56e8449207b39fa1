"""Trains, predicts and reports on workers that are SLURM jobs, over TLS with a key made for this run."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import dask.config
import yaml
from dask_jobqueue import SLURMCluster
from distributed import Security


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", help="dboost's config file")
    parser.add_argument("--jobs", type=int, default=2, help="how many workers to ask for")
    arguments = parser.parse_args()

    settings = yaml.safe_load(Path(__file__).with_name("jobqueue.yaml").read_text())
    dask.config.update(dask.config.config, settings)
    dask.config.update(dask.config.config, dask.config.collect_env())  # DASK_* variables override the file.

    security = Security.temporary()
    client_keys = {
        "DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": "True",
        "DASK_DISTRIBUTED__COMM__TLS__CA_FILE": security.tls_ca_file,
        "DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT": security.tls_client_cert,
        "DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY": security.tls_client_key,
    }
    with SLURMCluster(
        n_workers=arguments.jobs,
        security=security,
        shared_temp_directory=os.getcwd(),  # The workers read their key here, from a file of mode 600.
        scheduler_options={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        for step in ("train", "predict", "report"):
            command = ["dboost", step, "--config", arguments.config, "--scheduler", cluster.scheduler_address]
            if status := subprocess.call(command, env=os.environ | client_keys):
                return status
    return 0


if __name__ == "__main__":
    sys.exit(main())
