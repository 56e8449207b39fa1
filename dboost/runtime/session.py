"""One call's client, inputs and runner, each made when it is first needed."""

import sys
from contextlib import ExitStack, closing
from functools import cached_property
from typing import Any, cast

from dboost.errors import ParameterError
from dboost.params import RuntimeParams
from dboost.runtime.inputs import Inputs
from dboost.runtime.local import LocalRunner
from dboost.storage.sources.csv.options import Expected
from dboost.training.protocol.runner import Runner
from dboost.training.protocol.source import Source


class Session(ExitStack):
    """`client` is what the user gave, or a function that returns it. Bad input fails before that is called."""

    def __init__(self, client: Any, runtime: RuntimeParams, expected: Expected | None = None) -> None:
        super().__init__()
        self._given, self.runtime = client, runtime
        self._connection = self.enter_context(ExitStack())  # It closes after the inputs and the runner.
        self._inputs = self.enter_context(Inputs(lambda: self._cluster, runtime, expected))
        self.footprint = self._inputs.footprint

    def open(self, data: Any) -> Source:
        return self._inputs.open(data)

    @cached_property
    def client(self) -> Any:
        """This is the given client, else Dask's current one, else None to run in this process."""
        given = self._given() if callable(self._given) else self._given
        client = None
        if given is not None or "distributed" in sys.modules:  # No client can exist before that import.
            from dboost.runtime.cluster.clients import connect

            client = self._connection.enter_context(connect(given))
        if client is None and self.runtime.min_workers:
            raise ParameterError("min_workers needs a cluster, but the job has none.")
        return client

    @cached_property
    def runner(self) -> Runner:
        if self._cluster is None:
            return self.enter_context(closing(LocalRunner(self.runtime)))
        self._cluster.open_shards()
        return cast(Runner, self._cluster)

    @cached_property
    def _cluster(self) -> Any:
        """Spooling and training share this one job, so they agree on which workers are alive."""
        if self.client is None:
            return None
        from dboost.runtime.cluster.runner import ClusterRunner

        return self.enter_context(closing(ClusterRunner(self.client, self.runtime)))


class LocalSession(Session):
    """A call that runs in this process, even if Dask has a current client."""

    def __init__(self, runtime: RuntimeParams, expected: Expected | None = None) -> None:
        super().__init__(None, runtime, expected)
        self.client = None
