"""Draws a trained detector's boxes, and those of its spiking network if it has one."""

from dataclasses import replace

from neurodeploy.detection import prediction
from neurodeploy.medical import open_cases
from neurodeploy.results.tables import Table
from neurodeploy.runs import RESEARCH_ONLY
from neurodeploy.runtime.backends import Backend
from neurodeploy.tasks.detection.boxes import CONFIDENCE
from neurodeploy_sim.core.files import PathLike, refuse_existing
from neurodeploy_sim.core.network import Network

from .detector import Detector, open_run


def predict(
    run: PathLike | Detector,
    data: PathLike,
    out: PathLike,
    snn: Network | None = None,
    confidence: float = CONFIDENCE,
    limit: int | None = None,
    steps: int | None = None,
    backend: Backend = "auto",
    threads: int | None = None,
    overwrite: bool = False,
) -> Table:
    """As `detection.predict`. `snn` is by default the run's own network."""
    refuse_existing(out, overwrite)
    detector = open_run(run)
    images, names = detector.images(open_cases(data, lesions=False), limit=limit), detector.classes
    if snn := snn or detector.network():
        how = confidence, steps, backend, threads, overwrite
        table = prediction.predict(detector.source, snn, images, out, names, *how)
    else:
        found = ({"ANN": boxes} for boxes in detector.find(images, confidence))
        table = prediction.draw(images, found, names, confidence, out, overwrite)
    return replace(table, notes=[*table.notes, RESEARCH_ONLY])
