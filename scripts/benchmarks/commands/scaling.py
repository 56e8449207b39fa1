"""What each tree costs the scheduler as workers are added."""

import asyncio
import struct
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import click
import numpy as np
from distributed import Client
from distributed.comm import tcp
from distributed.comm.utils import from_frames

from benchmarks.contestants.with_dboost import train
from benchmarks.data.synthetic import ensure_dataset
from benchmarks.data.workloads import Workload
from benchmarks.options import COUNT, ROWS, data_dir_option
from benchmarks.report import format_table, print_heading
from dboost.runtime.cluster.channel import SocketChannel
from dboost.runtime.cluster.transport import Packed
from faults.cluster import forked_cluster

HEADER = ["Workers", "Received (KiB/tree)", "CPU (ms/tree)", "Elapsed (ms/tree)"]
_SEND, _RECEIVE, _DUE = SocketChannel.send, SocketChannel.receive, struct.Struct("d")


def _parse_counts(context: click.Context, option: click.Parameter, text: str) -> list[int]:
    return [COUNT.convert(count, option, context) for count in text.split(",")]


@click.command()
@click.option("--workers", "counts", metavar="N,...", default="2,8,32", callback=_parse_counts)
@click.option("--rows", type=ROWS, default=300_000)
@click.option("--rounds", type=COUNT, default=20, help="How many are measured, after the first.")
@click.option("--delay-ms", type=click.FloatRange(0), default=0, help="Hold up every message by this long.")
@data_dir_option
def scaling(counts: list[int], rows: int, rounds: int, delay_ms: float, data_dir: Path) -> None:
    """Show the bytes that the scheduler receives, and its CPU time, for each tree.

    Both are of the whole process, so they include Dask's heartbeats and the client's small part. Elapsed time
    says little when the workers outnumber the cores. The delay is added to the messages of every process, so a
    round trip has it twice.
    """
    workload = Workload(rows, rounds=rounds + 1)
    print_heading(f"{workload}; 1 thread a worker", cluster=False)
    folder, lines = ensure_dataset(data_dir, workload, "train"), []
    train(folder, Workload(rows, rounds=2))  # Kernels compile once here, and not on every worker.
    with forked_cluster(0) as cluster:
        for count in counts:
            click.echo(f"Training on {count} workers", err=True)
            cluster.resize(count)
            cluster.client.run(_delay_messages, delay_ms / 1000)
            _delay_messages(delay_ms / 1000)
            received, cpu, elapsed = _per_tree(cluster.client, folder, workload)
            lines.append([str(count), f"{received / 1024:,.0f}", f"{cpu * 1e3:.1f}", f"{elapsed * 1e3:.1f}"])
    click.echo(format_table(HEADER, lines))


def _delay_messages(seconds: float) -> None:
    """Hold up Dask's messages, and those of the channels that the rounds take."""

    async def delayed(*args: Any, **keywords: Any) -> Any:
        await asyncio.sleep(seconds)
        return await from_frames(*args, **keywords)

    # One thread reads several channels in turn. Their messages say when they are due, so the delays overlap.
    def send(channel: SocketChannel, message: Packed) -> None:
        _SEND(channel, (*message, _DUE.pack(time.monotonic() + seconds)))

    def receive(channel: SocketChannel) -> Packed:
        *message, due = _RECEIVE(channel)
        time.sleep(max(0, _DUE.unpack(due)[0] - time.monotonic()))
        return tuple(message)

    if seconds:
        tcp.from_frames, SocketChannel.send, SocketChannel.receive = delayed, send, receive


def _per_tree(client: Client, folder: Path, workload: Workload) -> np.ndarray:
    readings = []
    with _message_sizes() as sizes:

        def read(_: object) -> None:
            readings.append((sum(sizes), time.process_time(), time.perf_counter()))

        train(folder, workload, client=client, callbacks=[read])
    return np.diff(readings, axis=0).mean(axis=0)


@contextmanager
def _message_sizes() -> Iterator[list[int]]:
    """Yield a list that collects the size of each message that this process gets, from Dask or on a channel."""
    sizes, decode, receive = [], tcp.from_frames, SocketChannel.receive

    def note(parts: Sequence[Any]) -> Sequence[Any]:
        sizes.append(sum(memoryview(part).nbytes for part in parts))
        return parts

    with (
        patch.object(tcp, "from_frames", lambda frames, **keywords: decode(note(frames), **keywords)),
        patch.object(SocketChannel, "receive", lambda channel: note(receive(channel))),
    ):
        yield sizes
