"""Pictures of the learnt kernels, of convergence and of the confusion matrix."""

from collections.abc import Sequence
from math import ceil, sqrt

import numpy as np
from matplotlib.figure import Figure

from neurodeploy.results.tables import printable

from .coding import filter_bank
from .metrics import Scores
from .presets import Preset

SHOWN_KERNELS = 64
ANNOTATED_CLASSES = 20


def preferred_images(preset: Preset, weights: Sequence[np.ndarray]) -> list[np.ndarray]:
    """For each layer, what its maps answer to: its weights projected back to the pixels."""
    patterns, spacing, layers = filter_bank(preset.coding.filters), 1, []
    for stage, learnt in zip(preset.stages, weights, strict=True):
        side, reach = patterns.shape[-1], (stage.kernel - 1) * spacing
        projected = np.zeros((stage.maps, side + reach, side + reach))
        for y, x in np.ndindex(stage.kernel, stage.kernel):
            corner = projected[:, y * spacing :, x * spacing :]
            corner[:, :side, :side] += np.tensordot(learnt[:, :, y, x], patterns, 1)
        patterns, spacing = projected, spacing * stage.pool
        layers.append(projected)
    return layers


def _mosaic(patterns: np.ndarray) -> np.ndarray:
    across, side = ceil(sqrt(len(patterns))), patterns.shape[-1] + 1
    scaled = patterns / np.abs(patterns).max(axis=(1, 2), keepdims=True).clip(1e-12)
    gaps = [(0, across**2 - len(patterns)), (0, 1), (0, 1)]
    tiles = np.pad(scaled, gaps, constant_values=np.nan).reshape(across, across, side, side)
    return tiles.swapaxes(1, 2).reshape(across * side, -1)


def kernels(preset: Preset, weights: Sequence[np.ndarray]) -> Figure:
    figure = Figure((4.5 * len(weights), 4.8), layout="constrained")
    panels = figure.subplots(1, len(weights), squeeze=False)[0]
    for number, patterns in enumerate(preferred_images(preset, weights)):
        learnt, panel = weights[number], panels[number]
        settled = np.argsort((learnt * (1 - learnt)).mean(axis=(1, 2, 3)))[:SHOWN_KERNELS]
        panel.imshow(_mosaic(patterns[settled]), "gray", vmin=-1, vmax=1, interpolation="nearest")
        panel.set_title(f"S{number + 1}: {len(settled)} of {len(learnt)} maps, most settled first")
        panel.set_axis_off()
    return figure


def convergence(curves: Sequence[np.ndarray]) -> Figure:
    figure = Figure((6, 4), layout="constrained")
    panel = figure.subplots()
    for number, curve in enumerate(curves, 1):
        panel.plot(*curve.T, label=f"S{number}")
    panel.set(xlabel="Images presented", ylabel="Mean of w (1 - w); 0 is settled", ylim=(0, 0.25))
    panel.legend()
    return figure


def confusion(scores: Scores) -> Figure:
    figure = Figure((6, 5.5), layout="constrained")
    panel, counts = figure.subplots(), scores.confusion
    panel.imshow(counts, "Blues", vmin=0)
    panel.set(xlabel="Predicted class", ylabel="True class")
    if len(counts) <= ANNOTATED_CLASSES:
        ticks = range(len(counts)), [printable(name)[:24] for name in scores.classes]
        panel.set_xticks(*ticks, parse_math=False, rotation=45, ha="right")
        panel.set_yticks(*ticks, parse_math=False)
        for (row, column), count in np.ndenumerate(counts):
            colour = "white" if 2 * count > counts.max() else "black"
            panel.text(column, row, str(count), color=colour, ha="center", va="center")
    return figure
