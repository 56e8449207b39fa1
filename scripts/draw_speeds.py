"""Print the README's picture as SVG, from the first table of docs/benchmarks.md."""

import re
import sys
from pathlib import Path

import numpy as np

from dboost.reports.canvas import ACCENT, INK, render

ROW = re.compile(
    r"^\| `\w+`: ([^|]+) \|[^|]+\|[^|]+\|[^|]+\| \**([\d.]+)\** \|[^|]+\| \**([\d.]+)\** \|$", re.M
)


def draw(axes):
    rows = ROW.findall((Path(__file__).parents[1] / "docs" / "benchmarks.md").read_text(encoding="utf-8"))
    names, cluster, threads = zip(*rows, strict=True)
    heights = np.arange(len(names))
    for shift, ratios, colour, label in (
        (-0.2, threads, INK, "On threads"),
        (0.2, cluster, "#8fbbdc", "On a cluster"),
    ):
        bars = axes.barh(heights + shift, list(map(float, ratios)), 0.38, color=colour, label=label)
        axes.bar_label(bars, fmt="%.2fx", padding=2, size=8)
    axes.axvline(1, color=ACCENT, linewidth=1, zorder=0, label="The fastest of XGBoost and LightGBM")
    axes.set_yticks(heights, names)
    axes.invert_yaxis()
    axes.set_xlabel("Training speed on two cores, against the fastest peer")
    axes.figure.legend(loc="outside upper center", ncols=3, fontsize=9)


if __name__ == "__main__":
    sys.stdout.buffer.write(render(draw, (7.5, 3.4)))
