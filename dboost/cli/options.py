"""Flags, derived from the parameters' one definition."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import Field, fields
from functools import cache
from typing import Any

import click
from click.core import ParameterSource

from dboost.cli.config import config_flag
from dboost.errors import ParameterError
from dboost.params import Group, RuntimeParams

Command = Callable[..., None]
Decorator = Callable[[Command], Command]

_NONE = object()  # This stands for a typed "none", since None stands for a flag that is left out.
_SWITCHED: dict[tuple[str, ...], bool] = {("true",): True, ("false",): False}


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


def _switch_or_columns_flags(name: str, text: str) -> Decorator:
    """Add `--name` and `--no-name` as for a switch, and a repeatable `--name COL`."""
    turned_off = f"dboost.no-{name}"

    def note(context: click.Context, _: click.Parameter, typed: bool) -> None:
        context.meta[turned_off] = typed

    def settle(context: click.Context, flag: click.Parameter, values: tuple[str, ...]) -> Any:
        is_empty_list = not values and flag.name in (context.default_map or {})  # The config file gave [].
        return False if context.meta.get(turned_off) or is_empty_list else _SWITCHED.get(values, values)

    switch_on = click.option(
        f"--{name}",
        is_flag=False,
        flag_value="true",
        multiple=True,
        metavar="[COL]",
        callback=settle,
        help=f"{text}  [repeatable]",
    )
    switch_off = click.option(
        f"--no-{name}",
        is_flag=True,
        is_eager=True,
        expose_value=False,
        callback=note,
        help=f"Turn --{name} off for all columns.",
    )
    return _together([switch_on, switch_off])


def _flag(spec: Field[Any]) -> Decorator:
    kind, name, text = spec.metadata["kind"], spec.name.replace("_", "-"), spec.metadata["help"]
    if kind.is_also_switch:
        return _switch_or_columns_flags(name, text)
    if kind.typed_as is bool:
        return click.option(f"--{name}/--no-{name}", default=None, help=text)
    if spec.default not in (None, ()):
        text += f"  [default: {spec.default[0] if isinstance(spec.default, tuple) else spec.default}]"
    if kind.repeats:
        text += "  [repeatable]"
    metavar = (
        f"[{'|'.join(kind.choices)}]" if kind.choices else {int: "N", float: "X"}.get(kind.typed_as, "TEXT")
    )
    return click.option(
        f"--{name}",
        spec.name,
        type=_parser(kind.typed_as),
        multiple=kind.repeats,
        metavar=metavar,
        help=text,
        shell_complete=click.Choice(kind.choices).shell_complete if kind.choices else None,
    )


def parameter_flags(*groups: type[Group], only: str | None = None) -> Decorator:
    typable = (spec for group in groups for spec in fields(group) if spec.metadata["kind"].typed_as)
    return _together([_flag(spec) for spec in typable if only in (None, spec.name)])


def given(flags: dict[str, Any]) -> dict[str, Any]:
    """Return the keywords for the flags that were typed."""
    typed = {name: value for name, value in flags.items() if value is not None and value != ()}
    return {name: None if value is _NONE else value for name, value in typed.items()}


PATH = click.Path(readable=False)
"""This accepts any text, and lets the shell complete it as a path."""

_CLUSTER_FLAGS = [
    click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster."),
    click.option(
        "--scheduler-file",
        type=PATH,
        metavar="FILE",
        help="Run on the Dask cluster that this file describes.",
    ),
    click.option("--workers", type=click.IntRange(1), metavar="N", help="Start N workers on this machine."),
]
_json_flag = click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object.")
common_flags = _together([config_flag, _json_flag])


def job_flags(*groups: type[Group]) -> Decorator:
    """Add the flags of a command that reads data: those of its parameters, its cluster, and every command."""
    return _together([parameter_flags(*groups), *_CLUSTER_FLAGS, common_flags])


@contextmanager
def cluster_of(flags: dict[str, Any]) -> Iterator[Callable[[], Any]]:
    """Take the cluster's flags out of a command's, and yield a function that starts or finds that cluster.

    With none of those flags it returns None, and the job runs in this process.
    """
    choices = {name: flags.pop(name) for name in ("scheduler", "scheduler_file", "workers")}
    source = click.get_current_context().get_parameter_source
    typed = [name for name in choices if source(name) is ParameterSource.COMMANDLINE] or choices
    address, file, workers = (value if name in typed else None for name, value in choices.items())
    if sum(choice is not None for choice in (address, file, workers)) > 1:
        raise ParameterError("Give only one of --scheduler, --scheduler-file and --workers.")
    runtime = runtime_of(flags)

    @cache
    def client() -> Any:
        if file is None and workers is None:
            return address
        from dboost.runtime.cluster.clients import client_from_file, local_cluster

        return stack.enter_context(
            client_from_file(file)
            if file
            else local_cluster(workers or 1, runtime.n_threads, runtime.memory_limit)
        )

    with ExitStack() as stack:
        yield client


def runtime_of(flags: dict[str, Any]) -> RuntimeParams:
    return RuntimeParams(**given({spec.name: flags.get(spec.name) for spec in fields(RuntimeParams)}))
