"""Markdown tables, and the hardware and versions that go with any figure."""

import platform
from collections.abc import Iterable, Sequence
from importlib import metadata
from pathlib import Path

import click
import psutil
from dask.system import CPU_COUNT

from benchmarks.local_cluster import THREADS_PER_WORKER, WORKERS

MIB = 2**20
PACKAGES = [
    "dboost",
    "numba",
    "numba-cuda",
    "cupy-cuda13x",
    "numpy",
    "pyarrow",
    "distributed",
    "xgboost",
    "xgboost-cpu",
    "lightgbm",
    "catboost",
    "scikit-learn",
]


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table whose first column is aligned to the left, and the others to the right."""
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * widths[0], *(":".rjust(width, "-") for width in widths[1:])])
    return "\n".join(_format_line(line, widths) for line in lines)


def print_heading(title: str, *, cluster: bool = True) -> None:
    """Print what is measured, and the hardware and versions that it is measured on."""
    memory = psutil.virtual_memory().total / 2**30
    installed = {distribution.name: distribution.version for distribution in metadata.distributions()}
    versions = ", ".join(f"{name} {installed[name]}" for name in PACKAGES if name in installed)
    workers = f"Cluster: {WORKERS} workers x {THREADS_PER_WORKER} thread(s)\n" if cluster else ""
    click.echo(
        f"{title}\nHardware: {_processor()}, {CPU_COUNT} cores, {memory:.0f} GiB, {platform.system()}\n"
        f"{workers}Versions: Python {platform.python_version()}, {versions}\n"
    )


def _format_line(cells: Sequence[str], widths: Sequence[int]) -> str:
    padded = [cells[0].ljust(widths[0]), *map(str.rjust, cells[1:], widths[1:])]
    return f"| {' | '.join(padded)} |"


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())
