"""`--config`: a TOML file whose keys stand in for flags and arguments."""

import json
import tomllib
from collections.abc import Mapping
from typing import IO, Any

import click

from dboost.params import hint_for

CONFIG_PATH = "dboost.config"
"""`click.Context.meta` holds the file's path under this key."""

# A job's top-level "out" is meant for its model or its predictions, which out-of-fold ones must not replace.
_NEVER_SHARED = {"cv": ("out", "keep", "overwrite")}


def key_of(flag: str) -> str:
    """Spell a flag as a keyword, so that "--max-depth" becomes "max_depth"."""
    return flag.lstrip("-").replace("-", "_")


def _by_key(command: click.Command) -> dict[str, click.Parameter]:
    return {key_of(flag.opts[0]): flag for flag in command.params if flag.name != "config"}


def _as_typed(value: Any, parameter: click.Parameter) -> Any:
    """Return the text that the flag would have had, so that the file and the flag pass the same checks."""

    def text(item: Any) -> str:
        return item if isinstance(item, str) else json.dumps(item, default=str)

    if parameter.multiple or parameter.nargs == -1:
        return [text(item) for item in (value if isinstance(value, list) else [value])]
    return text(value)


def _check_keys(table: Mapping[str, Any], known: list[str], where: str) -> dict[str, Any]:
    spelt = {key.replace("-", "_"): value for key, value in table.items()}
    for key in spelt:
        if key not in known:
            raise click.UsageError(f"Unknown key {key!r} in {where}.{hint_for(key, known)}")
    return spelt


def _apply(context: click.Context, _: click.Parameter, file: IO[bytes] | None) -> None:
    """Top-level keys go to every command that has them, and a command's own table overrides them."""
    if file is None or context.resilient_parsing:
        return
    context.meta[CONFIG_PATH] = file.name
    try:
        document = tomllib.loads(file.read().decode("utf-8-sig"))
    except ValueError as error:
        raise click.UsageError(f"{file.name} is not TOML in UTF-8: {error}") from None
    group = context.find_root().command
    assert isinstance(group, click.Group)
    keys, tables = {name: _by_key(command) for name, command in group.commands.items()}, {}
    for name in keys:
        if not isinstance(table := document.pop(name, {}), dict):
            raise click.UsageError(f"{name} must be a table in {file.name}.")
        tables[name] = _check_keys(table, list(keys[name]), f"[{name}] of {file.name}")
    shared = _check_keys(document, [*keys, *(key for own in keys.values() for key in own)], file.name)
    for key in _NEVER_SHARED.get(str(context.command.name), ()):
        shared.pop(key, None)
    own, values = keys[str(context.command.name)], shared | tables[str(context.command.name)]
    context.default_map = {
        str(own[key].name): _as_typed(x, own[key]) for key, x in values.items() if key in own
    }


config_flag = click.option(
    "--config",
    type=click.File("rb"),
    metavar="FILE",
    is_eager=True,
    expose_value=False,
    callback=_apply,
    help="A TOML file of flags and arguments. Those on the command line override it.",
)
