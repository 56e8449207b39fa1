"""The `dboost` command. Heavy imports wait until a command runs."""

import logging
import sys

import click

from dboost.api.signals import catching_sigterm
from dboost.cli.commands import commands
from dboost.cli.config import key_of
from dboost.errors import ClusterError, DBoostError, DeviceError, DiskError
from dboost.params import hint_for


def main() -> None:
    """Run the command, and exit with 0 when done, 2 for bad input or usage, and 1 for anything else."""
    logger = logging.getLogger("dboost")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    try:
        with catching_sigterm():
            commands.main(prog_name="dboost", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(2)
    except click.ClickException as error:
        _fail(_usage_message(error), 2)
    except DBoostError as error:
        _fail(str(error), 1 if isinstance(error, ClusterError | DeviceError | DiskError) else 2)
    except click.Abort:
        _fail("Interrupted.", 1)


def _usage_message(error: click.ClickException) -> str:
    if not isinstance(error, click.NoSuchOption) or error.ctx is None:
        return error.format_message()
    accepted = [key_of(option.opts[0]) for option in error.ctx.command.params]
    hint = hint_for(key_of(error.option_name), accepted, lambda key: f"--{key.replace('_', '-')}")
    return f"No such option {error.option_name}.{hint}"


def _fail(message: str, status: int) -> None:
    click.echo(f"Error: {' '.join(message.splitlines())}", err=True)
    sys.exit(status)
