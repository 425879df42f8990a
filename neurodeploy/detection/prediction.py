"""Draws a detector's boxes beside those of its spiking network."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from neurodeploy_sim.files import PathLike, refuse_existing, require_kind, staged
from neurodeploy_sim.network import Network
from neurodeploy_sim.simulation import request_for

from ..backends import Backend, Simulator
from ..data.dataset import ImageFolder
from ..data.images import as_scan, open_image
from ..tables import Cell, Column, Table, printable
from .boxes import Boxes
from .classes import Names
from .detectors import CONFIDENCE, Detectors, on_images, open_images

_GOLDEN_ANGLE = 137.5
"""Hues this far apart stay distinct for any number of classes."""


def _pixels(boxes: Boxes, image: Image.Image) -> list[list[float]]:
    return (boxes.corners.clip(0, 1).astype(float) * (image.size * 2)).tolist()


def panel(image: Image.Image, title: str, boxes: Boxes, names: Sequence[str]) -> Image.Image:
    size = max(12, max(image.size) // 36)
    font, bar = ImageFont.load_default(size), size * 3 // 2
    drawn = Image.new("RGB", (image.width, image.height + bar), "white")
    drawn.paste(image.convert("RGB"), (0, bar))
    pen = ImageDraw.Draw(drawn)
    pen.text((size // 4, bar // 2), title, "black", font, anchor="lm")
    worst_first = list(zip(_pixels(boxes, image), boxes.classes, boxes.scores, strict=True))[::-1]
    for corners, label, score in worst_first:
        (left, right), (top, bottom) = sorted(corners[::2]), sorted(corners[1::2])
        colour = f"hsl({label * _GOLDEN_ANGLE % 360:.0f}, 90%, 65%)"
        pen.rectangle((left, top + bar, right, bottom + bar), outline=colour, width=size // 6)
        text, corner = f"{printable(names[label])} {score:.2f}", (left + 2, top + bar)
        x0, y0, x1, y1 = pen.textbbox(corner, text, font)
        pen.rectangle((x0 - 2, min(y0, corner[1]), x1 + 2, y1 + 2), fill=colour)
        pen.text(corner, text, "black", font)
    return drawn


def side_by_side(image: Image.Image, found: dict[str, Boxes], names: Sequence[str]) -> Image.Image:
    """The image once for each title in `found`, with its boxes."""
    panels = [np.asarray(panel(image, title, boxes, names)) for title, boxes in found.items()]
    gap = np.full((len(panels[0]), 6, 3), 255, np.uint8)
    return Image.fromarray(np.hstack([part for each in panels for part in (gap, each)][1:]))


def save_picture(picture: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.save(path, compress_level=1)  # The default takes longer than finding the boxes.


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
) -> Table:
    """Write a picture for each image into the folder `out`, and list the boxes in pixels."""
    refuse_existing(out, overwrite)
    simulator = Simulator(snn, backend, threads)
    steps = request_for(snn, snn.steps if steps is None else steps).steps
    folder = open_images(images, snn)
    detectors = Detectors.open(model, simulator, [steps], classes, confidence)
    names = detectors.names or list(map(str, range(detectors.classes)))
    titles = "ANN", f"SNN, {steps} steps"
    detected = on_images(folder, detectors.detect(folder))
    found = (dict(zip(titles, each, strict=True)) for each in detected)
    return draw(folder, found, names, confidence, out, overwrite)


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
                listed = zip(boxes.classes, boxes.scores, _pixels(boxes, image), strict=True)
                rows += [[name, title[:3], names[n], float(score), *at] for n, score, at in listed]
    columns = [Column("Image"), Column("Network"), Column("Class"), Column("Score", ".2f")]
    columns += [Column(side, ".0f") for side in ("Left", "Top", "Right", "Bottom")]
    return Table(f"Boxes that score {confidence:g} or more", columns, rows, [f"Drawn in {out}."])
