"""Importing this runs every job once, so that workers forked from the process have their kernels loaded."""

import tempfile
from pathlib import Path

import dboost.runtime.cluster.worker  # noqa: F401
from faults.jobs import FILTERED_JOBS, JOBS, run_job, write_data

with tempfile.TemporaryDirectory(prefix="dboost-chaos-") as folder:
    write_data(Path(folder))
    # The filtered jobs have no kernels of their own, and their libraries hold state that a fork must not copy.
    for name in (name for name in JOBS if name not in FILTERED_JOBS):
        run_job(name, Path(folder), n_threads=1)
