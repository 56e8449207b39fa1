"""The benchmarks' command line. Results go to standard output and progress to standard error."""

import click

from benchmarks.commands.accuracy.command import accuracy
from benchmarks.commands.cores.command import cores
from benchmarks.commands.disk.command import disk
from benchmarks.commands.explaining import explaining
from benchmarks.commands.export import export
from benchmarks.commands.fetching import fetching
from benchmarks.commands.gpu.command import gpu
from benchmarks.commands.large.command import large
from benchmarks.commands.leaks import leaks
from benchmarks.commands.memory.command import memory
from benchmarks.commands.objectives.command import objectives
from benchmarks.commands.paths.command import paths
from benchmarks.commands.prediction import prediction
from benchmarks.commands.reading.command import reading
from benchmarks.commands.recovery import recovery
from benchmarks.commands.sampling import sampling
from benchmarks.commands.scaling import scaling
from benchmarks.commands.sizing import sizing
from benchmarks.commands.speed.command import speed

COMMANDS = [
    accuracy,
    cores,
    disk,
    explaining,
    export,
    fetching,
    gpu,
    large,
    leaks,
    memory,
    objectives,
    paths,
    prediction,
    reading,
    recovery,
    sampling,
    scaling,
    sizing,
    speed,
]

main = click.Group(
    commands=COMMANDS,
    help="Measure dboost's speed, memory and accuracy.",
    context_settings={"show_default": True},
)
