"""Finds a detector's layout by trying out what follows its last weights.

Shapes alone leave doubt: (n, 85) may be 80 classes, or 48 and a mask. But from zeros a decoder
gives its anchors, which tile the image, and from any numbers it gives scores between 0 and 1.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product
from math import prod

import numpy as np

from neurodeploy.data.preprocessing import Shape, image_shape
from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.graph import HOST_OPERATIONS, Affine, Graph, Softmax

from .layout import Layout, cells

FORMS = {
    "yolox": "one output of (n, 5 + classes)",
    "yolov5": "one output of (n, 5 + classes)",
    "yolov8": "one output of (4 + classes, n)",
    "ssd": "boxes of (n, 4) and scores of (n, 1 + classes)",
    "boxes": "boxes of (n, 4) and scores of (n, classes)",
}
OFF_CENTRE = 0.2
"""How far the anchors' mean may lie from the image's middle, in shares of the image."""
PROBES, LARGE = 4, 8.0


def _decoder(graph: Graph) -> Graph:
    """What follows the last weights and their biases."""
    shapes = graph.shapes
    weighted = {node.name for node in graph.nodes if not isinstance(node.op, HOST_OPERATIONS)}
    for node in graph.nodes:
        per_channel = isinstance(node.op, Affine) and prod(node.op.shift.shape[-2:]) == 1
        if per_channel and node.inputs[0] in weighted:
            weighted.add(node.name)
    nodes = graph.upstream(graph.outputs, stop=weighted)
    read = set(graph.outputs).union(*(x.inputs for x in nodes)) - {x.name for x in nodes}
    return Graph({x: shapes[x] for x in shapes if x in read}, nodes, graph.outputs)


class _Probe:
    """`answers` are the outputs for zeros, and then for large random numbers."""

    def __init__(self, graph: Graph, size: tuple[int, int] | None) -> None:
        self.decoder, self.size, rng = _decoder(graph), size, np.random.default_rng(0)
        gains = np.array([0] + [LARGE] * PROBES)
        self.answers = self.run(lambda shape: rng.normal(size=(*shape, PROBES + 1)) * gains)

    def run(self, fill: Callable[[Shape], np.ndarray]) -> list[np.ndarray]:
        """`fill` gives the values of a tensor of that shape, with the samples last."""
        inputs = (np.moveaxis(fill(shape), -1, 0) for shape in self.decoder.inputs.values())
        with np.errstate(all="ignore"):
            return self.decoder.run(np, [x.astype(np.float32) for x in inputs])

    def anchors(self, layout: Layout) -> np.ndarray:
        return layout.split(self.answers)[0][0]

    def has_probabilities(self, layout: Layout) -> bool:
        return _are_shares(layout.split(self.answers)[1])

    def tiling(self, layout: Layout, by_rows: bool = False) -> Layout | None:
        """With the form and unit under which the anchors are boxes that cover the image."""
        for centres, unit in product((False, True), filter(None, [(1, 1), self.size])):
            tried = replace(layout, centres=centres, unit=unit)
            start, end = np.split(tried.decode(np, [x[:1] for x in self.answers])[0][0], 2, axis=1)
            middles = (start + end) / 2
            off_centre = np.abs(middles.mean(axis=0) - 0.5).max()
            x_moves, y_moves = (np.abs(np.diff(middles, axis=0)) > 1e-3).sum(axis=0)
            sound = (end >= start).all() and (x_moves > y_moves or not by_rows)
            if sound and off_centre < OFF_CENTRE < np.ptp(middles, axis=0).max():
                return tried
        return None

    def on_grids(self, layout: Layout) -> Layout | None:
        """With its grids, if the boxes come straight from maps that are joined fine to coarse."""
        shapes = self.decoder.inputs.values()
        if self.anchors(layout).any() or {len(shape) for shape in shapes} != {3}:
            return None
        grids = tuple(sorted({(shape[1], shape[2]) for shape in shapes}, reverse=True))
        places = self.run(lambda shape: np.moveaxis(np.indices(shape)[:0:-1], 0, -1))
        found = layout.split(places)[0]
        if not np.array_equal(found[..., 0].T, cells(grids)[:, :2]):
            return None
        return replace(layout, centres=True, grids=grids)

    def objectness(self, layout: Layout) -> bool:
        """By what only one kind of head has; else as the maker of that shape has it."""
        boxes, scores = layout.split(self.answers)
        if scores.shape[-1] == 1:
            return False
        own_map = any(len(shape) == 3 and shape[0] == 1 for shape in self.decoder.inputs.values())
        if own_map or not np.ptp(scores[..., 0]):  # YOLOv6 fills it with ones.
            return True
        if any(isinstance(node.op, Softmax) for node in self.decoder.nodes):
            return False
        several_anchors = len(np.unique(boxes[0, :, :2], axis=0)) < boxes.shape[1]
        return (several_anchors and layout.centres) or not layout.transposed[0]

    def is_softmax(self, layout: Layout) -> bool:
        scores = layout.split(self.answers)[1]
        return scores.shape[-1] > 1 and np.allclose(scores.sum(axis=-1), 1, atol=0.05)


def _are_shares(values: np.ndarray) -> bool:
    return bool(values.min() >= -1e-3 and values.max() <= 1 + 1e-3)


def _single_outputs(shapes: list[Shape]) -> Iterator[Layout]:
    """In eval mode the makers' modules give their raw maps too, after the boxes."""
    for transposed in (False, True) if len(shapes[0]) == 2 else ():
        if shapes[0][not transposed] > 4:
            yield Layout(outputs=(0,), transposed=(transposed,))


def _pairs(shapes: list[Shape]) -> Iterator[Layout]:
    """The plainest reading comes first."""
    orders = ((0, 1), (1, 0)) if len(shapes) == 2 else ()
    for turned, order in product(product((False, True), repeat=2), orders):
        boxes, scores = (shapes[n][:: -1 if x else 1] for n, x in zip(order, turned, strict=True))
        if len(scores) == 2 and boxes in [(scores[0], 4), (scores[0], 1, 4)][: 2 - turned[0]]:
            yield Layout(outputs=order, transposed=(turned[0], turned[1]))


def _single(probe: _Probe, layout: Layout, stated: str) -> Layout | None:
    if not probe.has_probabilities(layout):
        return None
    could_be_yolox = layout.split(probe.answers)[1].shape[-1] > 1 and stated in ("auto", "yolox")
    if could_be_yolox and not layout.transposed[0] and (raw := probe.on_grids(layout)):
        return replace(raw, name="yolox", objectness=True)
    found = probe.tiling(layout)
    if not found and stated != "auto" and probe.size:
        unit = (1, 1) if _are_shares(layout.split(probe.answers)[0]) else probe.size
        found = replace(layout, centres=True, unit=unit) if probe.anchors(layout).any() else None
    if not found:
        return None
    if stated == "auto":
        # The others count from cells' centres.
        from_corners = not probe.anchors(layout)[0, :2].any()
        stated = ("yolox" if from_corners else "yolov5") if probe.objectness(found) else "yolov8"
    found = replace(found, name=stated, objectness=stated != "yolov8")  # type: ignore[arg-type]
    return found if found.decode(np, probe.answers)[1].size else None


def _pair(probe: _Probe, layouts: list[Layout], stated: str, was_cut: bool) -> Layout | None:
    # Suppression works with either x or y first, so a file does not say which its boxes have.
    readings = [replace(x, y_first=y) for x in layouts for y in (False, True)[: 1 + was_cut]]
    tilings = (probe.tiling(x, was_cut) for x in readings if probe.has_probabilities(x))
    found = next(filter(None, tilings), None)
    # Plain boxes and scores are taken at their word, unless they are an SSD's before its priors.
    plain = [x for x in layouts if not any(x.transposed) and {y.ndim for y in probe.answers} == {3}]
    if not found and plain:
        undecoded = was_cut or (probe.is_softmax(plain[0]) and not probe.anchors(plain[0]).any())
        found = None if undecoded and stated == "auto" else plain[0]
    if found and (stated == "ssd" or (stated == "auto" and probe.is_softmax(found))):
        return replace(found, name="ssd", background=0)
    return found


def recognise(
    graph: Graph,
    inputs: list[Shape],
    stated: str = "auto",
    was_cut: bool = False,
    blank: Callable[[], list[np.ndarray]] | None = None,
) -> Layout | None:
    """The layout of a model or a network's tail, if it is a detector beyond doubt or as `stated`.

    `was_cut` says that the outputs fed a suppression. `blank` gives them for an empty image.
    """
    shapes, image = graph.output_shapes, image_shape(inputs[0])
    size = (image[2], image[1]) if image else None
    pairs = list(_pairs(shapes)) if stated in ("auto", "ssd", "boxes") else []
    singles = list(_single_outputs(shapes)) if size and stated not in ("ssd", "boxes") else []
    found = None
    if pairs or singles:
        probe = _Probe(graph, size)
        found = _pair(probe, pairs, stated, was_cut)
        singles.sort(key=lambda each: each.transposed[0] != (stated == "yolov8"))
        found = found or next(filter(None, (_single(probe, x, stated) for x in singles)), None)
    if not found and stated != "auto":
        raise NeuroDeployError(
            f"task is '{stated}', which is {FORMS[stated]}, with decoded boxes and scores from 0 "
            f"to 1. The model's outputs, of the shapes {shapes}, are not that. Masks, key points "
            "and angles are not read."
        )
    if found and found.name == "ssd" and blank:  # Some put the background last.
        means = found.split(blank())[1].mean(axis=(0, 1))
        found = replace(found, background=(len(means) - 1) * int(means[-1] > 0.9))
    return found
