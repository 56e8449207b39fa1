"""CSV files as streams, one for each file.

The first rows suggest the types. Where later rows need wider ones, the files are parsed once more.
"""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack

from dboost.runtime.spooling.streams import Spooled, Spooler, Stream
from dboost.storage.sources.core.batches import Batches
from dboost.storage.sources.core.pieces import Part
from dboost.storage.sources.csv.cells import CellCounts, Spelling
from dboost.storage.sources.csv.columns import confirms, layout_of, plan_of, warn_of_codes
from dboost.storage.sources.csv.options import CsvOptions
from dboost.storage.sources.csv.reader import CountsByColumn, CsvFile, open_files
from dboost.storage.sources.memory.spool_files import SpooledPiece
from dboost.storage.sources.opening import Stored
from dboost.training.protocol.source import Source


def csv_source(stored: Stored, options: CsvOptions, spool: Spooler, cleanup: ExitStack) -> Source:
    files, sampled = open_files([entry for _, entry in stored.found], options)
    for file in files[:1]:
        layout_of(file, sampled)  # A bad header fails before any work.
    attempt = cleanup.enter_context(ExitStack())
    results, tallies = _parse(files, plan := plan_of(sampled), spool, attempt)
    if not confirms(tallies, plan):
        attempt.close()
        results, tallies = _parse(files, plan_of(tallies), spool, cleanup)
    warn_of_codes(tallies)
    layouts = {header: layout_of(file, tallies) for header, file in {f.header: f for f in files}.items()}
    return stored.source(
        Part(SpooledPiece(file.name, result.blocks), layouts[file.header], 0, result.rows, entry=file.entry)
        for file, result in zip(files, results, strict=True)
    )


def _parse(
    files: Sequence[CsvFile], plan: Mapping[str, Spelling], spool: Spooler, cleanup: ExitStack
) -> tuple[list[Spooled], CountsByColumn]:
    results = spool([Stream(file.name, _Parser(file, plan), None) for file in files], cleanup)
    tallies = CountsByColumn()
    for result in results:
        for name, tally in result.description.items():
            tallies[name] = tallies.get(name, CellCounts()) + tally
    return results, tallies


class _Parser:
    """Parses one file. Dask would look inside a dataclass or a partial, and print it when a task fails."""

    def __init__(self, file: CsvFile, plan: Mapping[str, Spelling]) -> None:
        self._file, self._plan = file, plan

    def __call__(self, _: None) -> tuple[CountsByColumn, Batches]:
        tallies = CountsByColumn()
        return tallies, self._file.read(self._plan, tallies)
