"""The `cores` command."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import mean, median

import click

from benchmarks.commands.cores.probes import counting_calls, sampling_serial_work
from benchmarks.data.synthetic import ensure_dataset
from benchmarks.data.workloads import WORKLOADS, Workload
from benchmarks.options import COUNT, data_dir_option
from benchmarks.report import format_table, print_heading
from benchmarks.timing import timed

COUNTED_ROUNDS = 6


@click.command()
@click.option("--threads", type=COUNT, default=16)
@click.option("--rounds", type=click.IntRange(min=4), default=15, help="For CPU time and the serial share.")
@data_dir_option
def cores(threads: int, rounds: int, data_dir: Path) -> None:
    """Measure what keeps a fit from using many cores. This works on a machine that has few.

    Calls are those of Python and C functions, on all threads. CPU time is that of a whole fit, from Parquet to a
    model, and its ratio is the median of three. The serial share is sampled, and needs Linux.
    """
    tall, wide = (replace(WORKLOADS[name], rounds=rounds) for name in ("tall", "wide"))
    print_heading(f"{threads} threads, {rounds} rounds", cluster=False)
    fits, lines = _Fits(data_dir, threads), []
    short = replace(tall, rows=tall.rows // 10)
    for workload in (short, wide):  # A smaller table would not load all the kernels that these use.
        fits.train(replace(workload, rounds=2))
    for workload in (short, tall):
        lines.append([f"Calls a round, {_shape(workload)}", f"{fits.calls_a_round(workload):,.0f}"])
    lines.append([f"Calls until the second round ends, {_shape(wide)}", f"{fits.calls(wide, 3)[1]:,}"])
    for workload in (tall, wide):
        ratio = median(fits.cpu_seconds(workload, threads) / fits.cpu_seconds(workload, 1) for _ in range(3))
        lines.append([f"CPU time of {threads} threads over one, {_shape(workload)}", f"{ratio:.2f}"])
    title = f"Share of a one-thread round under the GIL or in the reducer, {_shape(tall)}"
    lines.append([title, f"{fits.serial_share(tall):.1%}"])
    click.echo(format_table(["Measure", "Value"], lines))


def _shape(workload: Workload) -> str:
    return f"{workload.rows:,} x {workload.features}"


@dataclass(frozen=True)
class _Fits:
    data_dir: Path
    threads: int

    def train(self, workload: Workload, **keywords: object) -> None:
        from benchmarks.contestants.with_dboost import train

        folder = ensure_dataset(self.data_dir, workload, "train")
        train(folder, workload, **{"n_threads": self.threads} | keywords)

    def after_each_round(self, workload: Workload, read: Callable[[], int], **keywords: object) -> list[int]:
        readings = []
        self.train(workload, callbacks=[lambda state: readings.append(read())], **keywords)
        return readings

    def calls(self, workload: Workload, rounds: int) -> list[int]:
        """Return the number of calls from the start of a fit to the end of each round."""
        ensure_dataset(self.data_dir, workload, "train")
        with counting_calls() as read:
            return self.after_each_round(replace(workload, rounds=rounds), read)

    def calls_a_round(self, workload: Workload) -> float:
        # The first round also fills its roots, and the last fills none for a next one.
        calls = self.calls(workload, COUNTED_ROUNDS)[:-1]
        return (calls[-1] - calls[0]) / (len(calls) - 1)

    def cpu_seconds(self, workload: Workload, threads: int) -> float:
        return timed(partial(self.train, workload, n_threads=threads), time.process_time)[1]

    def serial_share(self, workload: Workload) -> float:
        with sampling_serial_work() as samples:
            ends = self.after_each_round(workload, lambda: len(samples), n_threads=1)
        return mean(samples[ends[0] : ends[-2]])
