"""Runs or validates a recipe in cluster/. Needs Linux, iproute2, and root or user namespaces.

tls      A batch job on five hosts, one of which is lost in training. Needs openssl.
laptop   The same steps on local workers.
slurm    The same steps on a SLURM of one node. Needs root, slurmctld, slurmd, slurm-client and munge.
schemas  Validates the Kubernetes and Compose files. Needs docker-compose or docker compose.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from . import laptop, schemas, slurm, tls
from .common import DrillError, run

DRILLS = {"tls": tls.drill, "laptop": laptop.drill, "slurm": slurm.drill, "schemas": schemas.drill}


def main() -> int:
    parser = argparse.ArgumentParser(
        "scripts/drill", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("drill", choices=DRILLS, nargs="?", default="tls")
    name = parser.parse_args().drill
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    return inside(name) if os.environ.get("DBOOST_DRILL") else outside(name)


def outside(name: str) -> int:
    """Run the drill as process 1 of new namespaces, so that its processes, mounts and links all end with it."""
    unshare = ["unshare", "--net", "--uts", "--pid", "--mount-proc", "--fork", "--kill-child"]
    if os.geteuid():
        unshare.append("--map-root-user")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # A termination then removes the folder too.
    # The folder is not in /tmp, which may be held in memory.
    with tempfile.TemporaryDirectory(prefix="dboost-drill-", dir="/var/tmp") as folder:
        command = [*unshare, sys.executable, "-m", "drills", name]
        try:
            return subprocess.call(command, env=os.environ | {"DBOOST_DRILL": folder})
        except KeyboardInterrupt:
            time.sleep(1)  # The namespace's processes are being killed, and may still write.
            return 1


def inside(name: str) -> int:
    folder = Path(os.environ["DBOOST_DRILL"])
    run("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", "/run")  # `ip netns` and munge write there.
    run("ip", "link", "set", "lo", "up")
    os.chdir(folder)
    os.environ["TMPDIR"] = str(folder)
    try:
        DRILLS[name]()
    except DrillError as error:
        for log in sorted([*folder.glob("*.log"), *folder.glob("logs/*")]):
            print(f"--- {log.name}", *log.read_text().splitlines()[-25:], sep="\n")
        print(f"FAILED: {error}")
        return 1
    print(f"The {name} drill passed.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
