"""Turn the benchmarks' command-line options into values."""

import json
import tempfile
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import click

COUNT = click.IntRange(min=1)
ROWS = click.IntRange(min=100)


def choose_names(text: str | None, known: Collection[str]) -> list[str]:
    """Return the names in a comma-separated list, or all that are known if there is no list."""
    if text is None:
        return list(known)
    choice = click.Choice(list(known))
    return list(dict.fromkeys(choice.convert(name.strip(), None, None) for name in text.split(",")))


def only_option(known: Collection[str]) -> Callable[..., Any]:
    """Return the option `--only`, which passes the chosen `names` to its command."""
    return click.option(
        "--only",
        "names",
        metavar="NAME,...",
        callback=lambda context, option, text: choose_names(text, known),
        help=f"Some of: {', '.join(known)}.",
    )


# The tables' names are known only once the manifest is read, so the command passes this to `choose_names`.
only_tables_option = click.option(
    "--only", metavar="NAME,...", help="Some tables, named as their files without the suffix."
)


def parse_keywords(
    context: click.Context, option: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, object]:
    keywords = {}
    for pair in pairs:
        key, separator, text = pair.partition("=")
        if not (key and separator):
            raise click.BadParameter(f"{pair!r} is not of the form KEY=VALUE.")
        try:
            keywords[key] = json.loads(text)
        except json.JSONDecodeError:
            keywords[key] = text
    return keywords


keywords_option = click.option(
    "--set",
    "keywords",
    multiple=True,
    metavar="KEY=VALUE",
    callback=parse_keywords,
    help="A keyword for dboost.train, with a JSON or text value. May be repeated.",
)


def temporary_folder(context: click.Context) -> Path:
    """Return a new folder that is removed when the command ends."""
    return Path(context.with_resource(tempfile.TemporaryDirectory(prefix="dboost-benchmark-")))


def prepare_data_dir(context: click.Context, option: click.Parameter, folder: Path | None) -> Path:
    if folder is None:
        return temporary_folder(context)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise click.BadParameter(str(error)) from error
    return folder.resolve()


data_dir_option = click.option(
    "--data-dir",
    type=click.Path(file_okay=False, path_type=Path),
    callback=prepare_data_dir,
    help="Keep the generated data here and reuse it. Otherwise it is temporary.",
)


class SizesCommand(click.Command):
    """Reads `--rows 1 2` as `--rows 1 --rows 2`, since a click option takes a fixed number of values."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        expanded: list[str] = []
        for argument in args:
            if expanded[-2:-1] == ["--rows"] and not argument.startswith("-"):
                expanded.append("--rows")
            expanded.append(argument)
        return super().parse_args(ctx, expanded)
