"""Small Matplotlib panels, two abreast on a desk and one on a phone. Titles and legends are the page's own text."""

import base64
import io
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from simhpc.text import number, printable

# After Okabe and Ito's palette, which survives colour blindness.
BLUE, ORANGE, GREEN, RED, PINK, SKY = SERIES = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9")
INK, GREY, PALE, BAND = "#1c2530", "#7a8594", "#dfe4ea", "#cce3f0"
SHARES = (("busy", BLUE), ("overhead", ORANGE), ("idle", PALE))

_STYLE: Any = {
    "font.size": 10,
    "font.family": "sans-serif",
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "svg.fonttype": "none",
    "svg.hashsalt": "simhpc",  # the same record gives the same bytes
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.labelcolor": INK,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#edf0f3",
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "lines.markersize": 5,
}


class Plot(NamedTuple):
    title: str
    source: str  # a data URI; a browser runs nothing in an image
    legend: Sequence[tuple[str, str]]  # text and colour
    caption: str


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(), warnings.catch_warnings():
        # The browser sets the text, so a glyph that Matplotlib's font lacks does no harm.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        yield


def plot(
    title: str,
    draw: Callable[[Axes], object],
    *,
    x: str,
    y: str,
    legend: Sequence[tuple[str, str]] = (),
    caption: str = "",
) -> Plot:
    with styled():
        figure = Figure(figsize=(4.8, 2.9))
        axes = figure.add_axes((0.165, 0.16, 0.795, 0.81))
        axes.set_xlabel(printable(x))
        axes.set_ylabel(printable(y))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(lambda value, _: _tick(value))
            axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))
        draw(axes)
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    return Plot(title, f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}", legend, caption)


def _tick(value: float) -> str:
    return f"{value:,.7g}" if 1e-3 <= abs(value) < 1e5 else number(value).replace("e-0", "e-")


def as_percent(axes: Axes) -> None:
    axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.4g}%")


def whole_numbers(axes: Axes) -> None:
    axes.xaxis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    axes.xaxis.set_major_formatter(lambda value, _: f"{value:,.0f}")


def fit_scale(axes: Axes, which: str, values: Any, base: int = 10) -> None:
    """Show all of `values` on the "x" or "y" axis, which is logarithmic if they are positive and far apart."""
    shown = np.asarray(values, float)
    shown = shown[np.isfinite(shown)]
    if not len(shown):
        return
    low, high, axis = shown.min(), shown.max(), getattr(axes, f"{which}axis")
    if low <= 0 or high < 4 * low:
        margin = 0.06 * (high - min(low, 0)) or 1
        axes.set(**{f"{which}lim": (0 if low >= 0 else low - margin, high + margin)})
        return
    margin = (high / low) ** 0.05
    axes.set(**{f"{which}scale": "log", f"{which}lim": (low / margin, high * margin)})
    first, last = math.floor(math.log(low, base) + 1e-9), math.ceil(math.log(high, base) - 1e-9)
    steps = (1, 2, 5) if base == 10 and last - first <= 2 else (1,)
    powers = range(first, last + 1, math.ceil((last - first) / 6))
    axis.set_major_locator(ticker.FixedLocator([step * float(base) ** power for power in powers for step in steps]))
    axis.set_minor_locator(ticker.NullLocator())
    axis.set_major_formatter(lambda value, _: f"{value:,.0f}" if base == 2 and 1 <= value < 1e7 else _tick(value))
