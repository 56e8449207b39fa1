"""Call a function in a fresh interpreter, so that no measurement inherits memory or threads."""

import functools
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

Result = TypeVar("Result")

# Runs the command after it in a Linux network namespace that has only a loopback interface.
PRIVATE_NETWORK = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


class RunError(Exception):
    """The fresh process ended without a result. The message holds all that it printed."""


@functools.cache
def has_private_network() -> bool:
    if shutil.which(PRIVATE_NETWORK[0]) is None:
        return False
    return subprocess.run([*PRIVATE_NETWORK, "true"], capture_output=True).returncode == 0


def run_isolated(call: Callable[[], Result], *, private_network: bool = False) -> Result:
    """Return the result of a picklable call. Its output is kept only if it fails."""
    prefix = PRIVATE_NETWORK if private_network else []
    with tempfile.TemporaryDirectory(prefix="dboost-run-") as folder:
        exchange, log = Path(folder, "exchange.pickle"), Path(folder, "log")
        exchange.write_bytes(pickle.dumps(call))
        command = [*prefix, sys.executable, "-m", __name__, str(exchange)]
        with log.open("wb") as output:
            status = subprocess.call(command, stdout=output, stderr=output, env=_environment())
        if status != 0:
            raise RunError(f"{log.read_text(errors='replace')}The process ended with status {status}.")
        return pickle.loads(exchange.read_bytes())


def _environment() -> dict[str, str]:
    paths = [str(Path(__file__).resolve().parents[1]), os.environ.get("PYTHONPATH")]
    return os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}


def _answer(exchange: Path) -> None:
    call = pickle.loads(exchange.read_bytes())
    exchange.write_bytes(pickle.dumps(call()))


if __name__ == "__main__":
    _answer(Path(sys.argv[1]))
