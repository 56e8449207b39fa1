"""The benchmarks' command line. Results go to standard output and progress to standard error."""

import pkgutil
from importlib import import_module

import click

from benchmarks import commands


class Commands(click.Group):
    """Each command is a module or a package of its name. It loads when it is run, with only what it needs."""

    def __init__(self, **settings: object) -> None:
        super().__init__(**settings)
        self._is_package = {found.name: found.ispkg for found in pkgutil.iter_modules(commands.__path__)}

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(self._is_package)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in self._is_package:
            return None
        module = f"{commands.__name__}.{name}{'.command' if self._is_package[name] else ''}"
        return getattr(import_module(module), name)


main = Commands(help="Measure dboost's speed, memory and accuracy.", context_settings={"show_default": True})
