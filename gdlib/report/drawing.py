"""Matplotlib figures as SVG that sits inside the page, with every label as plain text."""

import io
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

BLUE, ORANGE, GREY = "#1f63a8", "#c8591b", "#70757d"
ROUNDING_ERROR = 1e-9  # relative to a model's largest effect
_MAX_POINTS = 40
_STYLE: dict[str, object] = {
    "svg.fonttype": "none",
    "text.parse_math": False,  # a column named $x^$ is not a formula
    "axes.formatter.use_mathtext": False,
    "axes.formatter.limits": (-4, 6),
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "lines.linewidth": 1.6,
}


@dataclass(frozen=True)
class Chart:
    title: str
    note: str
    draw: Callable[[Axes], None]
    height: float = 3.2  # inches


def as_svg(chart: Chart, salt: str) -> str:
    """`salt` keeps this figure's ids apart from the others', and the same from run to run."""
    style: dict[Any, Any] = {**matplotlib.rcParamsDefault, **_STYLE, "svg.hashsalt": salt}
    del style["backend"]
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser's fonts draw the text
        figure = Figure((4.6, chart.height), layout="constrained")
        chart.draw(figure.subplots())
        out = io.StringIO()
        # `savefig` would draw everything twice.
        no_metadata = dict.fromkeys(("Date", "Creator", "Type", "Format"))
        FigureCanvasSVG(figure).print_svg(out, metadata=no_metadata)
    svg = out.getvalue()
    svg = re.sub(r'<g id="[a-zA-Z0-9_.]+_\d+"', "<g", svg[svg.index("<svg") :])
    svg = re.sub(r"font-family: [^;\"]*", "font-family: inherit", svg)
    return re.sub(r">\s+<", "><", svg)


def short(text: str, most: int = 26) -> str:
    """Cut in the middle, as a level's name is at the end. Tables give the whole name."""
    text = "".join(char if char.isprintable() else " " for char in text)
    most -= min(sum(ord(char) > 0x2E7F for char in text), most // 2)  # these are twice as wide
    return text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-(most // 2) :]}"


def legend_below(axes: Axes, handles: list[Any], labels: list[str]) -> None:
    """Handles are passed explicitly, or Matplotlib would skip a label that starts with _."""
    axes.figure.legend(
        handles, [short(text) for text in labels], loc="outside lower center", ncols=2
    )


def choose_point_count(observations: np.ndarray) -> int:
    """How many bin means to draw, for rows with these observation counts."""
    return int(np.clip(observations.sum() ** 0.5, 1, _MAX_POINTS))


def legend_height(entries: int) -> float:
    return 3.2 + 0.18 * ((entries + 1) // 2)
