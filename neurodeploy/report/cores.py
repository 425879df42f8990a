"""A placement as one figure: the chips, each layer's load, and the traffic between cores."""

from math import ceil, sqrt
from textwrap import shorten

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy import sparse

from neurodeploy.analysis.cores import CoreMap
from neurodeploy_sim.hardware.chip import RESOURCES
from neurodeploy_sim.hardware.placement import Placement

from .plots import labels

TRAFFIC_CELLS = 160
LABELLED_CHIPS = 64
FREE, WHITE = (0.91, 0.91, 0.91, 1), (1, 1, 1, 1)


def _colours(placement: Placement) -> np.ndarray:
    """One for each layer: strong ones, then pale ones, and round again. Grey means free."""
    order = np.array([0, 2, 4, 6, 8, 10, 12, 16, 18])
    return colormaps["tab20"](np.resize([order, order + 1], len(placement.layers)))


def _draw_chips(axes: Axes, placement: Placement) -> None:
    chip, chips = placement.chip, placement.chips
    wide = ceil(sqrt(chip.cores_per_tile))
    tall = ceil(chip.cores_per_tile / wide)
    # Far more cores than are used would only shrink the used ones out of sight.
    cores = np.arange(min(chips * chip.cores, max(2 * placement.cores, 1024)))
    number, column, row = chip.locate(cores)
    down, right = np.divmod(cores % chip.cores % chip.cores_per_tile, wide)
    x, y = column * wide + right, row * tall + down
    width, height = x.max() + 2, y.max() + 2
    across = min(max(round(sqrt(1.5 * chips * height / width)), 1), chips)
    left, top = number % across * width, number // across * height
    image = np.full((ceil(chips / across) * height - 1, across * width - 1, 4), WHITE, float)
    colours = np.full((len(cores), 4), FREE)
    for colour, placed in zip(_colours(placement), placement.layers.values(), strict=True):
        colours[placed.cores] = colour
    image[top + y, left + x] = colours
    lines = 0.6 if image.shape[1] < 70 else 0
    axes.pcolormesh(image, edgecolors="white" if lines else "none", lw=lines, rasterized=not lines)
    axes.set(aspect="equal", ylim=(len(image), -1))
    if 1 < chips <= LABELLED_CHIPS:
        for first in range(0, len(cores), chip.cores):
            axes.text(left[first] + 0.3, top[first] + 0.3, str(number[first]), va="top", size=7)
    axes.set_title(
        "Cores, coloured by layer" + ", on numbered chips" * (1 < chips <= LABELLED_CHIPS)
    )
    axes.set_axis_off()


def _draw_layers(bars: Axes, load: Axes, placement: Placement) -> None:
    chip, layers = placement.chip, placement.layers
    rows, size = np.arange(len(layers)), 9 if len(layers) < 40 else 7
    counts = [each.cores.size for each in layers.values()]
    drawn = bars.barh(rows, counts, color=_colours(placement))
    bars.bar_label(drawn, [f"{count:,}" for count in counts], padding=2, size=size)
    bars.set_yticks(rows, labels(layers).values(), size=size, parse_math=False)
    bars.set(title="Cores", xticks=[], xlim=(0, 1.3 * max(counts)), ylim=(len(rows) - 0.5, -0.5))
    bars.spines[["top", "right", "bottom"]].set_visible(False)
    shares = np.array([list(each.fullness(chip).values()) for each in layers.values()])
    load.imshow(shares, cmap="Blues", vmin=0, vmax=1.15, aspect="auto")
    for (row, column), share in np.ndenumerate(shares):
        weight = "bold" if column == shares[row].argmax() else "normal"
        style = {"color": "white" if share > 0.6 else "black", "weight": weight, "size": size}
        load.text(column, row, f"{share:.0%}", style, ha="center", va="center")
    titles = [RESOURCES[key].replace(" ", "\n") for key in chip.limits]
    load.set_xticks(range(len(titles)), titles, size=8)
    load.set(title="Share of a core's limit (bold binds)", yticks=[])


def _draw_traffic(axes: Axes, messages: sparse.csr_array, title: str) -> None:
    cores, links = messages.shape[0], messages.tocoo()
    group = ceil(cores / TRAFFIC_CELLS)
    cells = ceil(cores / group)
    ends = links.row // group, links.col // group
    binned = np.ma.masked_equal(sparse.coo_array((links.data, ends), (cells, cells)).toarray(), 0)
    edge = cells * group - 0.5
    most = binned.max() if binned.count() else 1
    scale = LogNorm(most / 1000, most)
    image = axes.imshow(binned, norm=scale, extent=(-0.5, edge, edge, -0.5), interpolation="none")
    label = "Messages" if group == 1 else f"Messages between groups of {group:,} cores"
    axes.figure.colorbar(image, axes.inset_axes((1.04, 0, 0.04, 1)), label=label, extend="min")
    axes.set(xlabel="Receiving core", ylabel="Sending core", title=title.split(";")[0])
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))


def draw(cores: CoreMap) -> Figure:
    placement = cores.placement
    # A row takes 0.13 inches at least, and few rows are not stretched over the whole height.
    rows = len(placement.layers)
    height = min(max(8.5, 0.13 * rows + 1.5), 300)
    figure = Figure((14, height), dpi=110, layout="constrained")
    halves = figure.add_gridspec(1, 2, width_ratios=(1.05, 1))
    left, right = map(figure.add_subfigure, [halves[0], halves[1]])
    above = left.add_gridspec(3, 1, height_ratios=(4, 4, max(height - 8.5, 1e-3)))
    _draw_chips(left.add_subplot(above[0]), placement)
    _draw_traffic(left.add_subplot(above[1]), cores.messages, cores.traffic_title())
    spare = max(12 - rows, 1e-3)
    beside = right.add_gridspec(2, 2, height_ratios=(rows, spare), width_ratios=(1, 2.2))
    _draw_layers(right.add_subplot(beside[0, 0]), right.add_subplot(beside[0, 1]), placement)
    figure.suptitle(shorten(placement.summary, 120), size=15, parse_math=False)
    return figure
