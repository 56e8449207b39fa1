"""The speed benchmark's table, and how dboost compares with the peers."""

from statistics import median

from benchmarks.contestants import CONTESTANTS
from benchmarks.report import MIB, format_table
from benchmarks.speed import Timing

HEADER = ["Contestant", "Time (s)", "Range (s)", "Peak memory (MiB)", "Test log loss"]


def format_speed(timings: dict[str, list[Timing]]) -> str:
    table = format_table(HEADER, [_row(name, runs) for name, runs in timings.items()])
    summaries = {name: _summarise(runs) for name, runs in timings.items()}
    peers = {name: timing for name, timing in summaries.items() if CONTESTANTS[name].is_peer}
    verdicts = [_compare(name, summaries[name], peers) for name in summaries if peers and name not in peers]
    return "\n".join([table, "", *verdicts]).rstrip()


def _summarise(runs: list[Timing]) -> Timing:
    return Timing(
        seconds=median(run.seconds for run in runs),
        peak_bytes=max(run.peak_bytes for run in runs),
        test_loss=median(run.test_loss for run in runs),
    )


def _row(name: str, runs: list[Timing]) -> list[str]:
    summary, seconds = _summarise(runs), [run.seconds for run in runs]
    return [
        name,
        f"{summary.seconds:.2f}",
        f"{min(seconds):.2f} to {max(seconds):.2f}" if len(runs) > 1 else "-",
        f"{summary.peak_bytes / MIB:,.0f}",
        f"{summary.test_loss:.5f}",
    ]


def _compare(name: str, ours: Timing, peers: dict[str, Timing]) -> str:
    fastest = min(peers, key=lambda peer: peers[peer].seconds)
    best = min(peers, key=lambda peer: peers[peer].test_loss)
    return (
        f"{name}: {peers[fastest].seconds / ours.seconds:.2f}x the speed of the fastest peer ({fastest}); "
        f"loss {ours.test_loss / peers[best].test_loss - 1:+.2%} against the best ({best})"
    )
