"""The SLURM recipe on a real SLURM of one node, in a namespace that has only loopback."""

import os
import subprocess
import sys
from pathlib import Path

from .common import RECIPES, check, check_outputs, finish, prepare, run, say, start, wait_for

CONFIGURATION = """\
ClusterName=drill
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=/run/munge.socket
StateSaveLocation={folder}/slurm/state
SlurmdSpoolDir={folder}/slurm/spool
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=4096
PartitionName=main Nodes=localhost Default=YES State=UP
"""


def drill() -> None:
    start_slurm()
    prepare("slurm", files=2, features=10)
    site = {
        "INTERFACE": "lo",
        "CORES": "1",
        "MEMORY": "1GiB",
        "LOCAL_DIRECTORY": "$PWD/scratch/$SLURM_JOB_ID",
    }
    variables = [f"DASK_JOBQUEUE__SLURM__{name}={value}" for name, value in site.items()]
    finish(start("job", "env", *variables, sys.executable, RECIPES / "slurm" / "run.py", "job.toml"))
    check_outputs()
    logs = [log.read_text() for log in Path("logs").glob("*.err")]
    check(sum("Registered to" in log and "tls://" in log for log in logs) == 2, "two jobs joined over TLS")
    check(len(list(Path("scratch").iterdir())) == 2, "each had its own scratch folder")
    wait_for(lambda: not run("squeue", "--noheader"), "the queue to empty", 60)
    check(not any(Path().glob(".dask-jobqueue*")), "no job and no key is left")


def start_slurm() -> None:
    run("hostname", "localhost")
    # SLURM resolves no address, not even loopback's, on a host that has no other.
    run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")
    for folder in ("slurm/state", "slurm/spool"):
        Path(folder).mkdir(parents=True)
    Path("slurm/slurm.conf").write_text(CONFIGURATION.format(folder=Path.cwd()))
    os.environ["SLURM_CONF"] = str(Path("slurm/slurm.conf").resolve())
    run("mungekey", "--create", "--keyfile=/run/munge.key")
    files = [f"--{kind}-file=/run/munge.{kind}" for kind in ("key", "pid", "seed")]
    start("munge", "munged", "--foreground", "--socket=/run/munge.socket", *files)
    wait_for(Path("/run/munge.socket").exists, "munge", 30)
    start("slurmctld", "slurmctld", "-D")
    start("slurmd", "slurmd", "-D")
    state = ["sinfo", "--noheader", "--format=%T"]
    wait_for(lambda: subprocess.run(state, capture_output=True).stdout.strip() == b"idle", "the node", 60)
    say(f"ok: {run('sinfo', '--version').strip()} has an idle node")
