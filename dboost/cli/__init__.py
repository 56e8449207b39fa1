"""The `dboost` command. Heavy imports wait until a command runs."""

import logging
import sys

import click

from dboost.cli.commands import commands
from dboost.errors import DBoostError
from dboost.params import OUR_NAMES


def main() -> None:
    """Exits with 0 when done, 2 for bad input or usage, and 1 for anything else."""
    logger = logging.getLogger("dboost")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    try:
        commands.main(prog_name="dboost", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(2)
    except click.ClickException as error:
        _fail(_peer_spelling(error) or error.format_message(), 2)
    except DBoostError as error:
        _fail(str(error), 2)
    except click.Abort:
        _fail("Interrupted.", 1)


def _peer_spelling(error: click.ClickException) -> str | None:
    if isinstance(error, click.NoSuchOption) and (
        ours := OUR_NAMES.get(error.option_name[2:].replace("-", "_"))
    ):
        return f"No such option {error.option_name}. dboost calls it --{ours.replace('_', '-')}."
    return None


def _fail(message: str, status: int) -> None:
    click.echo(f"Error: {' '.join(message.splitlines())}", err=True)
    sys.exit(status)
