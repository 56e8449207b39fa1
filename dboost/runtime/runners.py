"""Choosing where a job runs."""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from dboost.params import Running
from dboost.runtime.local import LocalRunner
from dboost.training.reducer import Runner


@contextmanager
def open_runner(client: Any, running: Running) -> Iterator[Runner]:
    """On `client`, else on Dask's current client, else in this process."""
    if client is not None or "distributed" in sys.modules:  # No client can exist before that import.
        from dboost.runtime.cluster.connecting import connect
        from dboost.runtime.cluster.runner import ClusterRunner

        with connect(client) as connected:
            if connected is not None:
                with closing(ClusterRunner(connected, running)) as on_cluster:
                    yield on_cluster
                return
    with closing(LocalRunner(running)) as here:
        yield here
