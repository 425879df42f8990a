"""Draws a detector's boxes beside those of its spiking network."""

from collections.abc import Iterable, Sequence
from typing import Any

from neurodeploy.data.images import as_scan, open_image
from neurodeploy.data.sources import ImageFolder
from neurodeploy.report.boxes import in_pixels, save_picture, side_by_side
from neurodeploy.results.tables import Cell, Column, Table
from neurodeploy.runtime.backends import Backend, Simulator
from neurodeploy.tasks.choice import detection_for
from neurodeploy.tasks.detection.boxes import CONFIDENCE, Boxes
from neurodeploy.tasks.detection.classes import Names
from neurodeploy.tasks.detection.scoring import on_images, open_images
from neurodeploy_sim.core.files import PathLike, refuse_existing, require_kind, staged
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.simulation import request_for

from .evaluation import detect


def predict(
    model: Any,
    snn: Network,
    images: Any,
    out: PathLike,
    classes: Names = None,
    confidence: float = CONFIDENCE,
    steps: int | None = None,
    backend: Backend = "auto",
    threads: int | None = None,
    overwrite: bool = False,
    task: str | None = None,
) -> Table:
    """Write a picture for each image into the folder `out`, and list the boxes in pixels."""
    refuse_existing(out, overwrite)
    simulator = Simulator(snn, backend, threads)
    steps = request_for(snn, snn.steps if steps is None else steps).steps
    detector = detection_for(snn, task, classes, model)
    confidence = max(confidence, detector.suppression.confidence if detector.suppression else 0)
    folder, titles = open_images(images, snn), ("ANN", f"SNN, {steps} steps")

    def read(outputs: list[Any]) -> Iterable[Any]:
        return zip(*(detector.boxes(each, confidence) for each in outputs), strict=True)

    detected = on_images(folder, detect(model, simulator, [steps], read, folder))
    found = (dict(zip(titles, each, strict=True)) for each in detected)
    return draw(folder, found, detector.names, confidence, out, overwrite)


def draw(
    folder: ImageFolder,
    found: Iterable[dict[str, Boxes]],
    names: Sequence[str],
    confidence: float,
    out: PathLike,
    overwrite: bool,
) -> Table:
    """`found` has each image's boxes by title. A title starts with its network's three letters."""
    require_kind(out, folder=True)
    rows: list[list[Cell]] = []
    with staged(out, overwrite) as fresh:
        for path, name, panels in zip(folder.paths, folder.names, found, strict=True):
            image = open_image(path)
            shown = as_scan(image) if image.mode == "F" else image
            save_picture(side_by_side(shown, panels, names), fresh / f"{name}.png")
            for title, boxes in panels.items():
                listed = zip(boxes.classes, boxes.scores, in_pixels(boxes, image), strict=True)
                rows += [[name, title[:3], names[n], float(score), *at] for n, score, at in listed]
    columns = [Column("Image"), Column("Network"), Column("Class"), Column("Score", ".2f")]
    columns += [Column(side, ".0f") for side in ("Left", "Top", "Right", "Bottom")]
    return Table(f"Boxes that score {confidence:g} or more", columns, rows, [f"Drawn in {out}."])
