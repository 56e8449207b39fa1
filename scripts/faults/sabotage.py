"""Drawing faults, and making them happen."""

import signal
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from random import Random

from faults.cluster import ForkedCluster
from faults.watching import Watch

KINDS = ("kill", "freeze", "freeze and thaw", "join", "retire")
WORKER_TIMEOUT = 1.5  # This allows for three heartbeats.


@dataclass(frozen=True)
class Fault:
    """A fault happens `delay` seconds into one request of a phase."""

    kind: str
    phase: str
    request: int
    delay: float
    victim: int
    frozen_seconds: float

    @classmethod
    def draw(cls, random: Random, seconds: Mapping[str, Sequence[float]]) -> "Fault":
        """Draw a fault. Each phase of the undisturbed run is as likely as any other, however short it is."""
        phase = random.choice(sorted(seconds))
        share, duration = random.random(), min(seconds[phase])
        return cls(
            kind=random.choice(KINDS),
            phase=phase,
            request=int(share * len(seconds[phase])),
            delay=random.uniform(0, 0.7) * duration,
            victim=random.randrange(60),
            frozen_seconds=random.uniform(0.1, 1.5) * WORKER_TIMEOUT,
        )


class Saboteur:
    """Makes one run's faults happen, and counts the hits.

    A fault is a hit if it strikes a worker that has a request to answer, or adds one that then gets rows.
    """

    def __init__(self, cluster: ForkedCluster, faults: Sequence[Fault]) -> None:
        self._cluster, self._waiting = cluster, list(faults)
        self._timers: list[threading.Timer] = []
        self._victims: set[int] = set()
        self._joined: dict[int, str] = {}
        self._hits: list[tuple[str, str]] = []
        self._lock, self._over = threading.Lock(), threading.Event()

    def on_call(self, watch: Watch) -> None:
        for fault in [fault for fault in self._waiting if fault.phase == watch.phase]:
            if len(watch.seconds[fault.phase]) >= fault.request:
                self._waiting.remove(fault)
                self._timers.append(timer := threading.Timer(fault.delay, self._strike, (fault, watch)))
                timer.start()

    def finish(self, watch: Watch) -> list[tuple[str, str]]:
        """Kill the workers that are still frozen or were retired, and return each hit's kind and phase."""
        self._over.set()
        for timer in self._timers:
            timer.join()
        workers = self._cluster.workers
        for name in self._victims:
            self._cluster.kill(name)
        joins = [("join", phase) for name, phase in self._joined.items() if workers.get(name) in watch.used]
        return self._hits + joins

    def _strike(self, fault: Fault, watch: Watch) -> None:
        cluster = self._cluster
        with self._lock:
            healthy = {
                address: name for name, address in cluster.workers.items() if name not in self._victims
            }
            phase, working = watch.phase, [address for address in watch.asked if address in healthy]
            if phase is None or not working:
                return
            if fault.kind == "join":
                self._joined[cluster.add()] = phase
                return
            address = working[fault.victim % len(working)]
            self._victims.add(healthy[address])
            self._hits.append((fault.kind, phase))
        self._harm(fault, healthy[address], address)
        if len(healthy) == 1:
            cluster.add()

    def _harm(self, fault: Fault, name: int, address: str) -> None:
        cluster = self._cluster
        if fault.kind == "retire":
            cluster.client.retire_workers([address])
            return
        cluster.signal(name, signal.SIGKILL if fault.kind == "kill" else signal.SIGSTOP)
        if fault.kind == "freeze and thaw":
            self._over.wait(fault.frozen_seconds)
            cluster.signal(name, signal.SIGCONT)
            self._victims.discard(name)
