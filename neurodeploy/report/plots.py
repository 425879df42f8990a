"""The report's plots, as matplotlib figures. They leave pyplot and its settings alone."""

from collections.abc import Iterable, Sequence
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from neurodeploy.analysis.advice import TITLES
from neurodeploy.analysis.energy import Energy, Estimate
from neurodeploy.analysis.errors import Errors
from neurodeploy.analysis.frontier import Frontier
from neurodeploy.analysis.over_time import OverTime
from neurodeploy.analysis.parity import Parity
from neurodeploy.cost.prices import HOST_EVENTS, NEURON_EVENTS, SYNAPSE_EVENTS
from neurodeploy.results.names import short_names
from neurodeploy.results.tables import printable
from neurodeploy.tasks.detection.scoring import Evaluation

WIDTH = 11.5
BLUE, ORANGE, GREEN, PURPLE, GREY = "#2b6cb0", "#e08a1e", "#2f9e77", "#a05cb5", "#667085"
COLOURS = dict(zip(TITLES, (ORANGE, GREEN, PURPLE, BLUE), strict=True))
PALE = "#c4c9d2"
COSTLIEST_LAYERS = 24
NAMED_LAYERS = 110
"""With more layers than this, only some get their name on the axis."""


def labels(names: Iterable[str]) -> dict[str, str]:
    """What stands for each layer, as in the tables."""
    spelt = {name: printable(name) for name in names}
    short = short_names(spelt.values())
    return {name: short[text] for name, text in spelt.items()}


def _panels(
    height: float, titles: Sequence[str], across: int | None = None
) -> tuple[Figure, list[Axes]]:
    figure, across = Figure((WIDTH, height), dpi=130, layout="constrained"), across or len(titles)
    rows = -(-len(titles) // across)
    panels = [figure.add_subplot(rows, across, place + 1) for place in range(len(titles))]
    for axes, title in zip(panels, titles, strict=True):
        axes.set_title(title, loc="left", size=11, parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=9)
    return figure, panels


def _by_layer(title: str, names: Sequence[str]) -> tuple[Figure, Axes]:
    """A plot with a place for each layer along the bottom."""
    names = list(map(labels(names).__getitem__, names))
    longest = max(map(len, names), default=0)
    upright = longest * len(names) > 115
    figure, (axes,) = _panels(2.7 + 0.055 * longest * upright, [title])
    skip = len(names) // NAMED_LAYERS + 1
    axes.tick_params("x", labelrotation=90 * upright, labelsize=7 if len(names) > 50 else 9)
    axes.set_xticks(range(0, len(names), skip), names[::skip], parse_math=False)
    axes.set(xlim=(-0.6, len(names) - 0.4), xlabel="Layer", axisbelow=True)
    axes.grid(axis="y", color="0.92")
    return figure, axes


def _stack(axes: Axes, series: Sequence[tuple[str, str, Sequence[float]]]) -> None:
    base = np.zeros(len(series[0][2]))
    for label, colour, heights in series:
        values = np.array(heights)
        shown = np.flatnonzero(values)
        width = min(0.8, 0.12 * len(values))
        if len(shown):
            axes.bar(shown, values[shown], width, base[shown], color=colour, label=label)
        base = base + values
    axes.use_sticky_edges = False
    axes.set_ylim(bottom=0)


def _legend(axes: Axes) -> None:
    style = {"frameon": False, "fontsize": 9, "borderaxespad": 0, "columnspacing": 1.2}
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=6, **style)


def costs_by_layer(errors: Errors) -> Figure:
    """A bar is a layer's cost, shared among the causes that add to it."""
    costs = np.array([[x.costs[cause] for cause in TITLES] for x in errors.layers]).reshape(
        -1, len(TITLES)
    )
    net, adding = costs.sum(axis=1), costs.clip(0)
    parts = adding * (net.clip(0) / adding.sum(axis=1).clip(1e-30))[:, None]
    shares = parts.sum(axis=0) / (parts.sum() or 1)
    shown = np.sort(np.argsort(-np.abs(net), kind="stable")[:COSTLIEST_LAYERS])
    names = np.take(list(labels(each.name for each in errors.layers).values()), shown).tolist()
    title = "Share of the output's error"
    if others := len(net) - len(shown):
        title += f": the {len(shown)} layers that matter most. The other {others} together have "
        title += f"{net.sum() - net[shown].sum():z.0%}."
    figure, (axes,) = _panels(1.3 + 0.21 * len(shown), [title])
    rows, net, parts = np.arange(len(shown)), net[shown], parts[shown]
    starts, key = parts.cumsum(axis=1) - parts, []
    for place, (cause, name) in enumerate(TITLES.items()):
        axes.barh(rows, parts[:, place], 0.75, starts[:, place], color=COLOURS[cause])
        key.append(Patch(color=COLOURS[cause], label=f"{name} {shares[place]:.0%}"))
    ends = axes.barh(rows, net, 0.75, color=np.where(net < 0, PALE, "none").tolist())
    axes.bar_label(ends, [f"{each:z.1%}" for each in net], padding=3, size=8)
    key += [Patch(color=PALE, label="Cancels other layers' errors")] * bool((net < 0).any())
    axes.set_yticks(rows, names, parse_math=False)
    axes.use_sticky_edges = False
    axes.set(ylim=(len(rows) - 0.4, -0.6), xmargin=0.07)
    axes.axvline(0, color=GREY, lw=0.8)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(handles=key, loc="outside lower center", ncols=5, frameon=False, fontsize=9)
    return figure


def error_by_layer(parity: Parity) -> Figure:
    figure, axes = _by_layer(
        f"Error against the {parity.source}", [each.name for each in parity.layers]
    )
    _stack(axes, [("Error", BLUE, [each.error or 0 for each in parity.layers])])
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def energy_by_layer(energy: Energy) -> Figure:
    cost = next(iter(energy.estimates.values())).cost_model
    parts = [part for part in energy.parts if any(part.once.values()) or any(part.running.values())]
    figure, axes = _by_layer(f"Energy by layer ({cost.name})", [part.name for part in parts])
    groups = [("Synapses", BLUE, SYNAPSE_EVENTS), ("Neurons", GREEN, NEURON_EVENTS)]
    series = [
        (label, colour, [cost.joules({e: part.count(e) for e in events}) for part in parts])
        for label, colour, events in [*groups, ("Host", ORANGE, HOST_EVENTS)]
    ]
    _stack(axes, series)
    axes.yaxis.set_major_formatter(EngFormatter("J"))
    _legend(axes)
    return figure


Curves = dict[str, list[float | None]]


def _quality(parity: Parity, detection: Evaluation | None) -> tuple[str, Curves, float | None]:
    """What says best how good the answers are: a title, curves over the sweep, the ANN's level."""
    if detection and detection.ann_map is not None:
        return "mAP@0.5", {"SNN": [each.snn_map for each in detection.sweep]}, detection.ann_map
    if detection and detection.ann_boxes:
        return "The ANN's boxes found", {"SNN": [x.boxes_found for x in detection.sweep]}, None
    agreement = [each.agreement for each in parity.sweep]
    if parity.ann_accuracy is not None:
        accuracy = [each.snn_accuracy for each in parity.sweep]
        return "Accuracy", {"SNN": accuracy, "Agreement": agreement}, parity.ann_accuracy
    return "Agreement", {} if parity.agreement is None else {"SNN": agreement}, None


def against_steps(
    parity: Parity, detection: Evaluation | None = None, estimate: Estimate | None = None
) -> Figure:
    title, curves, level = _quality(parity, detection)
    errors: Curves = {"SNN": [each.output_error for each in parity.sweep]}
    joules: Curves = {"SNN": [each.joules for each in parity.sweep]}
    ann = estimate and {"ANN": estimate.ann_dense, "ANN, zeros skipped": estimate.ann_effective}
    plots = [(title, curves, {parity.heading: level})] if curves else []
    plots += [("Output error", errors, {}), ("Energy for a sample", joules, ann or {})]
    figure, panels = _panels(3, [each[0] for each in plots])
    steps = [each.steps for each in parity.sweep]
    for axes, (name, lines, levels) in zip(panels, plots, strict=True):
        for (label, values), colour in zip(lines.items(), (BLUE, GREEN), strict=False):
            axes.plot(steps, np.array(values, float), "o-", color=colour, ms=4, label=label)
        for (label, value), dashes in zip(levels.items(), ("--", ":"), strict=False):
            if value is not None:
                axes.axhline(value, color=ORANGE, ls=dashes, label=label)
        axes.axvline(parity.steps, color="0.88", lw=6, zorder=0)
        axes.set(xscale="log", xlabel="Steps (grey: this report's)")
        axes.set_xticks(steps, map(str, steps))
        axes.minorticks_off()
        if not name.startswith("mAP"):
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        if len(axes.get_legend_handles_labels()[0]) > 1:
            axes.legend(fontsize=9, edgecolor="none")
    panels[-1].yaxis.set_major_formatter(EngFormatter("J"))
    for axes in panels[-2:]:
        axes.set_ylim(0, 1.08 * axes.get_ylim()[1])
    return figure


def frontier(found: Frontier) -> Figure:
    title = f"{found.measure.capitalize()} against energy at {printable(found.cost)} prices"
    figure, (axes,) = _panels(4, [title])
    codes = dict.fromkeys(each.code for each in found.trials)
    for code, colour in zip(codes, cycle((BLUE, GREEN, PURPLE, GREY)), strict=False):
        trials = sorted((x for x in found.trials if x.code == code), key=lambda x: x.joules)
        axes.plot(
            [x.joules for x in trials], [x.reached for x in trials], "o-", c=colour, label=code
        )
    marked = [(x, "x", "breaks a limit") for x in found.trials if x.obstacles]
    for each, mark, label in marked + [(x, "o", "chosen") for x in [found.chosen] if x]:
        label = "_" * (label in axes.get_legend_handles_labels()[1]) + label
        axes.plot(each.joules, each.reached, mark, c="black", mfc="none", ms=13, label=label)
    axes.axhline(found.goal, color=GREY, ls=":", label="goal")
    if found.ann_joules:
        axes.axvline(found.ann_joules, color=ORANGE, ls="--", label="ANN")
    axes.set(xlabel="Energy for a sample", xlim=(0, None))
    axes.xaxis.set_major_formatter(EngFormatter("J"))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(fontsize=9, edgecolor="none")
    return figure


def over_time(frames: OverTime, ann: float | None = None) -> Figure:
    """`ann` is the source model's energy for a frame."""
    curves = {"Energy for a frame": frames.joules, "Error over spread": frames.error}
    figure, panels = _panels(2.8, list(curves)[: 1 + (frames.first.error is not None)])
    for axes, curve in zip(panels, curves.values(), strict=False):
        values = np.array(curve, float)
        axes.plot(range(1, len(values)), values[1:], color=BLUE, lw=1, marker=".", ms=2)
        axes.plot(0, values[0], "D", color=PURPLE, ms=5, label="First frame")
        axes.set_xlabel("Frame")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if ann:
        panels[0].axhline(ann, color=ORANGE, ls="--", label="ANN")
    for axes in panels:
        axes.set_ylim(bottom=0)
    panels[0].yaxis.set_major_formatter(EngFormatter("J"))
    _legend(panels[0])
    return figure


def rasters(trains: dict[str, np.ndarray], known: dict[str, str]) -> Figure:
    """`known` has the labels that the layers have elsewhere on the page."""
    across = min(len(trains), 3) if len(trains) != 4 else 2
    titles = [f"Layer {known.get(name, label)}" for name, label in labels(trains).items()]
    figure, panels = _panels(2.4 * -(-len(trains) // across), titles, across)
    for axes, train in zip(panels, trains.values(), strict=True):
        count, length = train.shape
        width = min(4.0, 450 / across / length)
        for colour, fired in ((BLUE, train > 0), (ORANGE, train < 0)):
            neurons, steps = np.nonzero(fired)
            axes.plot(steps + 1, neurons, "|", color=colour, ms=110 / max(count, 14), mew=width)
        axes.set(xlim=(0.5, length + 0.5), ylim=(-1, count), yticks=[])
        axes.set(xlabel="Step", ylabel=f"{count} neurons")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    return figure
