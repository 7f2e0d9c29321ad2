"""The traffic matrix of a run."""

from typing import Any

import numpy as np
from matplotlib import colormaps, ticker
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm

from simhpc.report.plots import Plot, plot
from simhpc.text import percent, size

# Without the palest shades, so that the least traffic shows against none.
SHADES = ListedColormap(colormaps["Blues"](np.linspace(0.25, 1, 64)))


def traffic_plot(observed: dict[str, Any], title: str, has_shortcuts: bool) -> Plot:
    sent, block, pes = np.array(observed["bytes"], float), observed["block"], observed["pes"]
    most = sent.max()
    least = min(sent[sent > 0].min(), most / 10)

    def draw(axes: Axes) -> None:
        axes.set_position((0.165, 0.16, 0.49, 0.81))
        end = len(sent) * block - 0.5
        image = axes.imshow(sent, SHADES, LogNorm(least, most), interpolation="none", extent=(-0.5, end, end, -0.5))
        axes.set(xlim=(-0.5, pes - 0.5), ylim=(pes - 0.5, -0.5))
        axes.grid(False)
        axes.spines[:].set_visible(True)
        for axis in axes.xaxis, axes.yaxis:
            axis.set_major_locator(ticker.MaxNLocator(4, steps=[1, 2, 5, 10], integer=True))
        scale = axes.figure.add_axes((0.69, 0.16, 0.025, 0.79))
        axes.figure.colorbar(image, scale, ticks=np.geomspace(least, most, 3))
        scale.yaxis.set_major_formatter(lambda nbytes, _: size(nbytes))
        scale.minorticks_off()

    cells = f"blocks of {block:,} PEs" if block > 1 else "PEs"
    sampled = " Where an all-to-all was sampled, its simulated rounds carry the bytes of all." if has_shortcuts else ""
    return plot(
        title,
        draw,
        x="receiving PE",
        y="sending PE",
        caption=f"Bytes between {cells} in one simulated segment, with those of collectives that are made of messages. "
        f"Of {size(sent.sum())} in all, {percent(observed['between_nodes'])} goes between nodes.{sampled}",
    )
