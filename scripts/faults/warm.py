"""Importing this runs the jobs once, so that workers forked from the process have their kernels loaded."""

import tempfile
from pathlib import Path

import dboost.runtime.cluster.worker  # noqa: F401
from faults.jobs import FILTERED_JOBS, JOBS, run_job, write_data

with tempfile.TemporaryDirectory(prefix="dboost-chaos-") as folder:
    write_data(Path(folder))
    for name, job in JOBS.items():
        # These have no kernels of their own, and their libraries' threads would not survive a fork.
        if job.get("data") not in ("dataset", "polars", "duckdb") and name not in (*FILTERED_JOBS, "tuning"):
            run_job(name, Path(folder), n_threads=1)
