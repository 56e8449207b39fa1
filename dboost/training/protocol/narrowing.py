"""How a fit that uses only some of the prepared features gets its pages."""

from dataclasses import dataclass

from dboost.training.protocol.bin_layout import BinLayout


@dataclass(frozen=True)
class Narrowing:
    stored: BinLayout
    """The layout that the pages were written in."""
    positions: tuple[int, ...]
    """Where each of the fit's features lies in `stored`. It is empty if the fit has only large categories."""
    dropped: frozenset[str]
    """The columns that the pages have and the fit does not use."""
