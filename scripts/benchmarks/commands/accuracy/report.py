"""The accuracy benchmark's table, and the two figures that sum it up."""

from collections.abc import Collection
from dataclasses import dataclass
from statistics import geometric_mean

from benchmarks.commands.accuracy.ours import Fit
from benchmarks.report import format_table

HEADER = ["Table", "dboost", "Best peer", "Its loss", "Ratio", "Rounds", "Time (s)"]


@dataclass(frozen=True)
class Comparison:
    ours: Fit
    peer_losses: dict[str, float]

    @property
    def best_peer(self) -> str:
        return min(self.peer_losses, key=self.peer_losses.__getitem__)

    @property
    def ratio(self) -> float:
        return self.ours.loss / self.peer_losses[self.best_peer]


def format_accuracy(comparisons: dict[str, Comparison], left_out: Collection[str]) -> str:
    rows = [
        _row(f"{name} (left out)" if name in left_out else name, comparison)
        for name, comparison in comparisons.items()
    ]
    ratios = {name: comparison.ratio for name, comparison in comparisons.items() if name not in left_out}
    table = format_table(HEADER, rows)
    return f"{table}\n\n{_summary(ratios)}" if ratios else table


def _row(name: str, comparison: Comparison) -> list[str]:
    ours, peer = comparison.ours, comparison.best_peer
    losses = [f"{ours.loss:.6g}", peer, f"{comparison.peer_losses[peer]:.6g}", f"{comparison.ratio:.4f}"]
    return [name, *losses, str(ours.rounds), f"{ours.seconds:.1f}"]


def _summary(ratios: dict[str, float]) -> str:
    worst = max(ratios, key=ratios.__getitem__)
    return (
        f"Geometric mean of {len(ratios)} ratio(s): {geometric_mean(ratios.values()):.4f}\n"
        f"Worst ratio: {ratios[worst]:.4f} ({worst})"
    )
