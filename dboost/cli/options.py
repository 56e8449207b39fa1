"""Flags, derived from the parameters' one definition."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import Field, fields
from typing import Any

import click

from dboost.errors import ParameterError
from dboost.params import Group, Running

Command = Callable[..., None]
Decorator = Callable[[Command], Command]

_NONE = object()  # A typed "none", as opposed to a flag left out.


def _together(decorators: list[Decorator]) -> Decorator:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def _parser(typed_as: Callable[[str], Any]) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        if typed_as is not str and text.lower() == "none":
            return _NONE
        try:
            return typed_as(text)
        except ValueError:
            return text  # The parameter's own check says what it expects.

    return parse


def _flag(spec: Field[Any]) -> Decorator:
    kind, name, text = spec.metadata["kind"], spec.name.replace("_", "-"), spec.metadata["help"]
    if kind.typed_as is bool:
        return click.option(f"--{name}/--no-{name}", default=None, help=text)
    if spec.default not in (None, ()):
        text += f"  [default: {spec.default}]"
    if kind.repeats:
        text += "  [repeatable]"
    metavar = (
        f"[{'|'.join(kind.choices)}]" if kind.choices else {int: "N", float: "X"}.get(kind.typed_as, "TEXT")
    )
    return click.option(
        f"--{name}", spec.name, type=_parser(kind.typed_as), multiple=kind.repeats, metavar=metavar, help=text
    )


def parameter_flags(*groups: type[Group]) -> Decorator:
    return _together(
        [_flag(spec) for group in groups for spec in fields(group) if spec.metadata["kind"].typed_as]
    )


def given(flags: dict[str, Any]) -> dict[str, Any]:
    """The keywords for the flags that were typed."""
    typed = {name: value for name, value in flags.items() if value is not None and value != ()}
    return {name: None if value is _NONE else value for name, value in typed.items()}


json_flag: Decorator = click.option(
    "--json", "as_json", is_flag=True, help="Print the result as one JSON object."
)

cluster_flags = _together(
    [
        click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster."),
        click.option(
            "--scheduler-file", metavar="FILE", help="Run on the Dask cluster that this file describes."
        ),
        click.option(
            "--workers", type=click.IntRange(1), metavar="N", help="Start N workers on this machine."
        ),
    ]
)


class Where:
    """Takes the cluster's flags out of a command's. With none of them, a job runs in this process."""

    def __init__(self, flags: dict[str, Any]) -> None:
        self._address, self._file, self._workers = map(flags.pop, ("scheduler", "scheduler_file", "workers"))
        if sum(choice is not None for choice in (self._address, self._file, self._workers)) > 1:
            raise ParameterError("Give only one of --scheduler, --scheduler-file and --workers.")
        typed = given(flags)
        self._running = Running(memory_limit=typed.get("memory_limit"), n_threads=typed.get("n_threads"))

    @contextmanager
    def client(self) -> Iterator[Any]:
        if self._file is None and self._workers is None:
            yield self._address
            return
        from dboost.runtime.cluster.connecting import client_from_file, local_cluster

        threads, memory = self._running.n_threads, self._running.memory_limit
        with (
            client_from_file(self._file)
            if self._file
            else local_cluster(self._workers, threads, memory) as client
        ):
            yield client
