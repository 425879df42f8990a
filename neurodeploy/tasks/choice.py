"""Which task a model has."""

from dataclasses import replace
from typing import Any

from neurodeploy_sim.core.graph import Graph

from .classification import classifier_for, output_shapes
from .detection.boxes import is_detector
from .detection.classes import Names, model_classes
from .detection.task import Detection
from .task import Task


def task_for(graph: Graph, stated: str = "auto", classes: Names = None, model: Any = None) -> Task:
    """Of a model or a network's tail. Without `classes`, a file beside `model` may name them."""
    if stated == "auto" and is_detector(output_shapes(graph)):
        return Detection.of(graph, classes, model)
    if not (found := classifier_for(graph, task=stated)):
        return Task()
    return replace(found, known_names=model_classes(classes, model, max(found.outputs, 2)))
