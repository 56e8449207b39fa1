"""One call's client, inputs and runner, each made when it is first needed."""

import sys
from contextlib import ExitStack
from functools import cached_property
from typing import Any, Self

from dboost.params import RuntimeParams
from dboost.runtime.inputs import Inputs
from dboost.runtime.local import LocalRunner
from dboost.storage.sources.csv.options import Expected
from dboost.training.protocol.runner import Runner
from dboost.training.protocol.source import Source


class Session:
    """`client` is what the user gave, or a function that returns it. Bad input fails before that is called."""

    def __init__(self, client: Any, runtime: RuntimeParams, expected: Expected | None = None) -> None:
        self._given, self.runtime = client, runtime
        self._stack = ExitStack()
        self._inputs = Inputs(lambda: self.client, runtime, expected)
        self.footprint = self._inputs.footprint

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._stack, self._inputs:
            if "runner" in self.__dict__:
                self.runner.close()

    def open(self, data: Any) -> Source:
        return self._inputs.open(data)

    @cached_property
    def client(self) -> Any:
        """The one given, else Dask's current one, else None to run in this process."""
        given = self._given() if callable(self._given) else self._given
        if given is None and "distributed" not in sys.modules and not self.runtime.min_workers:
            return None  # No client can exist before that import.
        from dboost.runtime.cluster.connecting import await_workers, connect

        client = self._stack.enter_context(connect(given))
        if self.runtime.min_workers:
            await_workers(client, self.runtime.min_workers, self.runtime.worker_wait)
        return client

    @cached_property
    def runner(self) -> Runner:
        if self.client is None:
            return LocalRunner(self.runtime)
        from dboost.runtime.cluster.runner import ClusterRunner

        return ClusterRunner(self.client, self.runtime)
