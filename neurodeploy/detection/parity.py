"""Parity for a detector: the comparison by layer, and mAP after it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from neurodeploy.analysis.parity import Parity, compare
from neurodeploy.data.images import is_image
from neurodeploy.results.tables import Report, Table
from neurodeploy.runtime.backends import Backend, Simulator
from neurodeploy.tasks.choice import detection_for, layout_of
from neurodeploy.tasks.detection.classes import Names
from neurodeploy.tasks.detection.scoring import Scoring
from neurodeploy.tasks.task import Score
from neurodeploy_sim.core.files import PathLike
from neurodeploy_sim.core.network import Network


@dataclass(repr=False)
class DetectorParity(Report):
    parity: Parity
    detection: Score

    def tables(self) -> list[Table]:
        return [*self.parity.tables(), self.detection.summary()]

    def to_dict(self) -> dict[str, Any]:
        return self.parity.to_dict() | {"detection": self.detection.to_dict()}


def finds_objects(snn: Network, data: Path, task: str) -> bool:
    """Whether the network is a detector, and the data is image files."""
    return (data.is_dir() or is_image(data)) and layout_of(snn, task) is not None


def detector_parity(
    model: Any,
    snn: Network,
    images: Any,
    annotations: PathLike | None,
    classes: Names,
    steps: Sequence[int] | None,
    backend: Backend,
    threads: int | None,
    scheduler: Any,
    task: str | None = None,
) -> DetectorParity:
    simulator = Simulator(snn, backend, threads)
    classes = classes or getattr(images, "model_classes", None) or None
    scoring = Scoring.open(
        detection_for(snn, task, classes, model), snn, images, annotations, steps
    )
    compared = compare(model, simulator, scoring.folder, None, steps, scheduler, read=scoring.read)
    return DetectorParity(compared.parity, scoring.score(compared.readings))
