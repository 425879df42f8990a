"""Which task a model has."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from neurodeploy.ann.suppression import Suppression
from neurodeploy.results.tables import plain
from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.graph import Graph
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.schema import validated

from .classification import classifier_for, task_of
from .detection.classes import Names, model_classes
from .detection.layout import Layout
from .detection.recognition import FORMS, recognise
from .detection.task import Detection
from .task import Task

if TYPE_CHECKING:
    from neurodeploy.ann.model import SourceModel

LAYOUT, SUPPRESSION = "detector", "suppression"
"""Keys of a network's metadata."""


def _graph(source: "SourceModel | Network") -> Graph:
    return source.tail if isinstance(source, Network) else source.graph


def suppression_of(source: "SourceModel | Network") -> Suppression | None:
    if not isinstance(source, Network):
        return source.suppression
    stored = source.metadata.get(SUPPRESSION)
    return stored and validated(stored, Suppression, "The stored suppression")


def layout_of(source: "SourceModel | Network", stated: str = "auto") -> Layout | None:
    """Of a detector. A network keeps the one that it was converted with, unless told another."""
    if stated != "auto" and stated not in FORMS:
        return None
    was_cut = (suppression := suppression_of(source)) is not None
    if suppression and suppression.plain_boxes:
        return Layout()
    if not isinstance(source, Network):
        blank = [np.zeros((1, *shape), np.float32) for shape in source.input_shapes]
        return recognise(
            source.graph, source.input_shapes, stated, was_cut, lambda: source.run(blank)
        )
    stored = source.metadata.get(LAYOUT)
    found = stored and validated(stored, Layout, "The stored layout")
    if found and stated in ("auto", found.name):
        return found
    return recognise(source.tail, [each.source_shape for each in source.inputs], stated, was_cut)


def task_for(
    source: "SourceModel | Network", stated: str = "auto", classes: Names = None, model: Any = None
) -> Task:
    """Of a model or a network. Without `classes`, `model` or a file beside it may name them."""
    if layout := layout_of(source, stated):
        zeros = [np.zeros((1, *shape), np.float32) for shape in _graph(source).output_shapes]
        try:
            count = layout.decode(np, zeros)[1].shape[-1]
        except (ValueError, IndexError):
            raise NeuroDeployError(
                "The stored layout does not fit the network's outputs."
            ) from None
        names = model_classes(classes, model, count, layout.background is not None)
        return Detection(count, names, layout, suppression_of(source))
    if not (found := classifier_for(_graph(source), task=stated)):
        return Task()
    return replace(found, known_names=model_classes(classes, model, max(found.outputs, 2)))


def detection_for(snn: Network, stated: str | None, classes: Names, model: Any) -> Detection:
    """For what only a detector can do."""
    stated = stated or task_of(snn)
    if layout_of(snn, stated := stated if stated in FORMS else "auto"):
        found = task_for(snn, stated, classes, model)
        assert isinstance(found, Detection)
        return found
    raise NeuroDeployError(
        f"The model's outputs have the shapes {snn.tail.output_shapes}, but a detector's are "
        f"{FORMS['boxes']}, or decoded as YOLO's or SSD's are. If they are, name the layout with "
        f"--task: {', '.join(FORMS)}."
    )


def task_metadata(source: "SourceModel", task: Task) -> dict[str, Any]:
    """What a network must keep of its source to give boxes."""
    parts = {LAYOUT: getattr(task, "layout", None), SUPPRESSION: source.suppression}
    return {key: plain(part) for key, part in parts.items() if part}


def task_notes(source: "SourceModel | Network") -> list[str]:
    """How a detector's outputs are read, in sentences."""
    layout = layout_of(source, task_of(source) if isinstance(source, Network) else "auto")
    return [str(part) for part in (layout, suppression_of(source)) if part]
