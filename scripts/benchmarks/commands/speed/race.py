"""Time each contestant from Parquet on disk to a model."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import click
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.contestants import CONTESTANTS, Contestant, Job, Predict
from benchmarks.contestants.loading import features_of
from benchmarks.data.sparse import read_sparse
from benchmarks.data.synthetic import TARGET, WEIGHT
from benchmarks.data.workloads import Workload
from benchmarks.isolation import RunError, has_private_network, run_isolated
from benchmarks.local_cluster import local_client
from benchmarks.losses import log_loss, rmse
from benchmarks.rss import TreePeak
from benchmarks.timing import timed

WARM_UP_ROUNDS = 3


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_bytes: int
    test_loss: float


def race(
    names: list[str], workload: Workload, repeats: int, folders: dict[str, Path]
) -> dict[str, list[Timing]]:
    """Return the timings of the contestants that never failed. Only dboost and the fastest peer run again."""
    timings: dict[str, list[Timing]] = {name: [] for name in names}
    # Taking turns spreads any drift in the machine's speed over all contestants.
    for name in names * repeats:
        peers = {x: runs[0].seconds for x, runs in timings.items() if runs and CONTESTANTS[x].is_peer}
        if name not in timings or (name in peers and name != min(peers, key=peers.get)):
            continue
        try:
            timings[name].append(_run(CONTESTANTS[name], workload, folders))
            click.echo(f"{name}: {timings[name][-1].seconds:.2f} s", err=True)
        except RunError as error:
            click.echo(f"{name} failed:\n{error}", err=True)
            del timings[name]
    return timings


def _run(contestant: Contestant, workload: Workload, folders: dict[str, Path]) -> Timing:
    private_network = contestant.opens_ports and has_private_network()
    return run_isolated(partial(_measure, contestant, workload, folders), private_network=private_network)


def _measure(contestant: Contestant, workload: Workload, folders: dict[str, Path]) -> Timing:
    fit = contestant.load()
    with local_client() if contestant.on_cluster else nullcontext() as client:
        fit(Job(folders["warm-up"], replace(workload, rounds=WARM_UP_ROUNDS), client))
        fill_file_cache(folders["train"])
        with TreePeak() as peak:
            predict, seconds = timed(partial(fit, Job(folders["train"], workload, client)))
        return Timing(seconds, peak.bytes, held_out_loss(predict, folders["test"]))


def fill_file_cache(folder: Path) -> None:
    """Read the files once, so that the first contestant finds them in the system's cache as the others do."""
    for path in folder.iterdir():
        with path.open("rb") as file:
            while file.read(2**20):
                pass


def held_out_loss(predict: Predict, folder: Path) -> float:
    if sparse := read_sparse(folder):
        return log_loss(sparse[1], predict(sparse[0]))
    table = pq.read_table(folder)
    return loss_of(table, predict(features_of(table)))


def loss_of(table: pa.Table, predictions: np.ndarray) -> float:
    labels = table[TARGET].to_numpy()
    if WEIGHT in table.column_names:
        return rmse(labels, predictions, table[WEIGHT].to_numpy())
    return log_loss(labels, predictions)
