"""The caller's handle on one job's shards and reducer, wherever they run."""

from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, Protocol

from dboost.training.protocol.partition import Partition
from dboost.training.protocol.requests import Shards
from dboost.training.protocol.resources import Result

Arguments = ParamSpec("Arguments")


class Runner(Shards, Protocol):
    def place(self, partition: Partition) -> None:
        """Divide a whole dataset among the shards."""

    def run(
        self,
        step: Callable[Concatenate[Any, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        """Call `step` where the job's `Reducer` is, with that as its first argument."""

    def rows_read(self) -> int:
        """How many rows the shards have read from sources so far. Any thread may ask at any time."""

    def close(self) -> None: ...
