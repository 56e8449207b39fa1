"""Seeded runs, each compared with the undisturbed one."""

import faulthandler
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cache, partial
from itertools import count
from pathlib import Path
from random import Random

from faults.cluster import ForkedCluster
from faults.jobs import JOBS, Outcome, run_job, write_data
from faults.sabotage import WORKER_TIMEOUT, Fault, Saboteur
from faults.watching import watching

DEADLINE_SECONDS = 90
WORKER_COUNTS = (2, 3, 4, 7)  # More than four workers pre-merge their replies.


@dataclass(frozen=True)
class Run:
    seed: int
    description: str
    hits: list[tuple[str, str]]
    problem: str | None


def disturbed_runs(
    cluster: ForkedCluster, folder: Path, first_seed: int, jobs: Sequence[str] = tuple(JOBS)
) -> Iterator[Run]:
    """Run the jobs in turn without end. Runs that went well and that no fault hit are left out."""
    write_data(folder)

    @cache
    def undisturbed(job: str) -> tuple[Outcome, Mapping[str, Sequence[float]]]:
        with watching() as watch:
            return run_job(job, folder, client=cluster.client), watch.seconds

    for seed in count(first_seed):
        random, job = Random(seed), jobs[seed % len(jobs)]
        workers, spilled = random.choice(WORKER_COUNTS), random.random() < 0.5
        cluster.resize(workers)
        expected, seconds = undisturbed(job)
        saboteur = Saboteur(cluster, [Fault.draw(random, seconds) for _ in range(random.randint(1, 4))])
        running = {"worker_timeout": WORKER_TIMEOUT, "memory_limit": "1MiB" if spilled else None}
        with watching(saboteur.on_call) as watch:
            problem = _judge(partial(run_job, job, folder, client=cluster.client, **running), expected)
        if (hits := saboteur.finish(watch)) or problem:
            yield Run(seed, f"{job}{', spilled' * spilled}, {workers} workers", hits, problem)


def _judge(job: Callable[[], Outcome], expected: Outcome) -> str | None:
    verdict = Future[str | None]()
    threading.Thread(target=lambda: verdict.set_result(_difference(job, expected)), daemon=True).start()
    try:
        return verdict.result(DEADLINE_SECONDS)
    except TimeoutError:
        faulthandler.dump_traceback()
        return f"it hangs: no end after {DEADLINE_SECONDS} s"


def _difference(job: Callable[[], Outcome], expected: Outcome) -> str | None:
    try:
        outcome = job()
    except Exception:
        return traceback.format_exc(limit=-5)
    if outcome.model_file != expected.model_file:
        return "the model differs"
    return None if outcome.predictions.equals(expected.predictions) else "the predictions differ"
