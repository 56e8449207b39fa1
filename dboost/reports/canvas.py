"""Matplotlib figures that need no window, and show every name as plain text."""

import io
import threading
import warnings
from collections.abc import Callable
from typing import Any

from dboost.errors import import_extra

Drawing = Callable[[Any], object]
"""A drawing is a function that draws on a Matplotlib `Axes`."""

INK, ACCENT, MUTED = "#1f6aa5", "#c8501e", "#8a8f98"
_STYLE = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "dboost",
    "font.size": 10,
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "date.converter": "concise",
    "legend.frameon": False,
}
_drawing = threading.Lock()  # Matplotlib's style is global.


def require_matplotlib() -> Any:
    import_extra("matplotlib", "report", "This draws pictures")
    return import_extra("matplotlib.style", "report", "This draws pictures")


def render(drawing: Drawing, size: tuple[float, float], kind: str = "svg") -> bytes:
    """Return a drawing as an image file of this `kind`. `size` is in inches."""
    with _drawing, require_matplotlib().context(["default", _STYLE]), warnings.catch_warnings():
        from matplotlib.figure import Figure

        warnings.filterwarnings("ignore", "Glyph .* missing")  # The viewer's own fonts draw an SVG's text.
        figure, file = Figure(size, layout="constrained"), io.BytesIO()
        drawing(figure.subplots())
        figure.savefig(file, format=kind, dpi=150, metadata={"Date": None} if kind == "svg" else None)
    return file.getvalue()
