"""Charts as SVG. Their text stays text, so the browser draws any script with its own fonts."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "flawline",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
Line = Sequence[Sequence[float]]  # x values, then y values


def chart(
    lines: Mapping[str, Line],
    x: str,
    y: str,
    *,
    unit: bool = False,
    diagonal: bool = False,
    width: float = 3.6,
) -> str:
    def draw(axes: Axes) -> None:
        axes.set(xlabel=x, ylabel=y)
        if diagonal:
            axes.plot([0, 1], [0, 1], color="0.7", linestyle="--")
        drawn = [
            axes.plot(*line, marker="o" if len(line[0]) < 21 else None, markersize=3)[0]
            for line in lines.values()
        ]
        if unit:
            axes.set(xlim=(0, 1.02), ylim=(0, 1.02))
        if 1 < len(lines) <= 20:
            axes.legend(drawn, [name[:60] for name in lines], fontsize=7, frameon=False)

    return _svg(draw, width)


def bars(values: Mapping[str, float], x: str) -> str:
    return _svg(lambda axes: (axes.barh(list(values), list(values.values())), axes.set(xlabel=x)), 6)


def _svg(draw: Callable[[Axes], object], width: float) -> str:
    # Matplotlib warns of glyphs that its own fonts lack.
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
        figure = Figure(figsize=(width, 3.0), layout="constrained")
        draw(figure.add_subplot())
        text = io.StringIO()
        figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None})
    return text.getvalue()
