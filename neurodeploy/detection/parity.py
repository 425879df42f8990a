"""Parity for a detector: the comparison by layer, and mAP after it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from neurodeploy_sim.files import PathLike
from neurodeploy_sim.network import Network

from ..analysis.decisions import output_shapes
from ..analysis.parity import Parity, compare
from ..backends import Backend, Simulator
from ..data.images import is_image
from ..tables import Report, Table
from .boxes import is_detector
from .classes import Names
from .evaluation import Evaluation, Scoring


@dataclass(repr=False)
class DetectorParity(Report):
    parity: Parity
    detection: Evaluation

    def tables(self) -> list[Table]:
        return [*self.parity.tables(), self.detection.summary()]

    def to_dict(self) -> dict[str, Any]:
        return self.parity.to_dict() | {"detection": self.detection.to_dict()}


def finds_objects(snn: Network, data: Path) -> bool:
    """Whether the network is a detector, and the data is image files."""
    return is_detector(output_shapes(snn.tail)) and (data.is_dir() or is_image(data))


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
) -> DetectorParity:
    simulator = Simulator(snn, backend, threads)
    scoring = Scoring.open(model, simulator, images, annotations, classes, steps)
    source, read = scoring.detectors.source, scoring.detectors.boxes_in
    compared = compare(source, simulator, scoring.folder, None, steps, scheduler, read=read)
    return DetectorParity(compared.parity, scoring.score(compared.readings))
