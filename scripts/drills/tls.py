"""The TLS recipe on five network namespaces: train, lose a host, finish, predict, report."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

from .common import RECIPES, check, check_outputs, finish, listeners, prepare, run, say, start, wait_for

RECIPE = RECIPES / "tls"
WORKERS = {"worker-1": "10.0.0.11", "worker-2": "10.0.0.12", "worker-3": "10.0.0.13"}
HOSTS = {"scheduler": "10.0.0.1", "client": "10.0.0.2", **WORKERS}
LOST, MEMORY = "worker-2", "400MiB"

# Dask's configuration cannot describe a client that has no certificate but tries anyway.
ANONYMOUS = """
import ssl, sys, distributed
context = ssl.create_default_context(cafile="keys/ca.pem")
context.check_hostname = False
class Anonymous(distributed.Security):
    def get_connection_args(self, role):
        return {"ssl_context": context}
distributed.Client(sys.argv[1], security=Anonymous())
"""


def drill() -> None:
    prepare("tls", files=10, features=120)  # This gives more pages than the workers' memory holds.
    make_hosts()
    start_cluster()
    check_strangers()

    job = start("job", *on("client"), RECIPE / "run-job", "keys/client", "job.toml")
    wait_for(lambda: job.poll() is not None or any(Path("checkpoint").glob("*.json")), "the first checkpoint")
    check(job.poll() is None, "training is under way")
    for name in WORKERS:
        size = spilled(name)
        check(size > 2**20, f"{name} has {size / 2**20:.0f} MiB of pages in its own scratch folder")
    check(not Path("model.json").exists(), "the model is not finished")
    lose(LOST)

    check(WORKERS[LOST] in finish(job), "a warning names the lost worker")
    check_outputs()
    wait_for(lambda: not any(map(spilled, WORKERS)), "the workers to free their pages", 30)
    say("ok: the workers have freed their pages")


def on(host: str) -> list[str]:
    return ["ip", "netns", "exec", host]


def processes(host: str) -> list[int]:
    return list(map(int, run("ip", "netns", "pids", host).split()))


def make_hosts() -> None:
    run("ip", "link", "add", "switch", "up", "type", "bridge")
    for name, address in HOSTS.items():
        run("ip", "netns", "add", name)
        run("ip", "link", "add", name, "type", "veth", "peer", "name", "eth0", "netns", name)
        run("ip", "link", "set", name, "master", "switch", "up")
        run("ip", "-n", name, "address", "add", f"{address}/24", "dev", "eth0")
        for link in ("lo", "eth0"):
            run("ip", "-n", name, "link", "set", link, "up")


def start_cluster() -> None:
    run(RECIPE / "make-certificates", "keys", *HOSTS)
    modes = {path.stat().st_mode & 0o777 for path in Path("keys").rglob("*key.pem")}
    check(modes == {0o600}, "every key has mode 600")
    scheduler = HOSTS["scheduler"]
    start("scheduler", *on("scheduler"), RECIPE / "start-scheduler", "keys/scheduler", scheduler)
    for name, address in WORKERS.items():
        settings = [f"keys/{name}", address, scheduler, scratch(name), MEMORY, "--nthreads", 1]
        start(name, *on(name), RECIPE / "start-worker", *settings)
    logs = [Path(f"{name}.log") for name in WORKERS]
    wait_for(lambda: all("Registered to" in log.read_text() for log in logs), "the workers", 120)

    found = {address for name in HOSTS for address in listeners(*on(name)) if not address.startswith("127.")}
    expected = {f"{scheduler}:8786"} | {
        f"{host}:{port}" for host in WORKERS.values() for port in (8790, 8791)
    }
    check(found == expected, "only the TLS ports listen beyond loopback")


def check_strangers() -> None:
    """Check that clients without one of the cluster's certificates are refused.

    Each client trusts the cluster's authority, so it is the scheduler that refuses, and its log says why.
    """
    run(RECIPE / "make-certificates", "other-keys", "client")
    Path("other-keys/client/ca.pem").write_bytes(Path("keys/ca.pem").read_bytes())
    address, inspect = f"{HOSTS['scheduler']}:8786", ["dboost", "inspect", "test/", "--scheduler"]
    check_refused("without TLS", "WRONG_VERSION_NUMBER", *inspect, f"tcp://{address}")
    anonymous = [sys.executable, "-c", ANONYMOUS, f"tls://{address}"]
    check_refused("without a certificate", "PEER_DID_NOT_RETURN_A_CERTIFICATE", *anonymous)
    foreign = [RECIPE / "with-tls", "other-keys/client", *inspect, f"tls://{address}"]
    check_refused("of another authority", "CERTIFICATE_VERIFY_FAILED", *foreign)


def check_refused(who: str, reason: str, *command: object) -> None:
    client = start("stranger", *on("client"), "env", "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT=2s", *command)
    wait_for(lambda: client.poll() is not None, f"the client {who}", 120)
    logged = reason in Path("scheduler.log").read_text()
    check(client.returncode and logged, f"a client {who} is refused: {reason}")


def scratch(host: str) -> Path:
    return Path.cwd() / "scratch" / host


def spilled(host: str) -> int:
    """The bytes on disk of the nameless files that the host has open in its scratch folder."""
    total = 0
    for process in processes(host):
        for file in Path(f"/proc/{process}/fd").glob("*"):
            with suppress(FileNotFoundError):
                if file.readlink().is_relative_to(scratch(host)) and not file.stat().st_nlink:
                    total += file.stat().st_blocks * 512
    return total


def lose(host: str) -> None:
    """Lose a host as in a power cut. Its link goes down first, so that nobody sees its connections close."""
    run("ip", "link", "set", host, "down")
    for process in processes(host):
        with suppress(ProcessLookupError):
            os.kill(process, signal.SIGKILL)
    say(f"Cut {host}'s link and killed its processes")
