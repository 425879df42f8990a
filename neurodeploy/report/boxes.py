"""Boxes drawn on an image."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from neurodeploy.results.tables import printable
from neurodeploy.tasks.detection.boxes import Boxes

_GOLDEN_ANGLE = 137.5
"""Hues this far apart stay distinct for any number of classes."""


def in_pixels(boxes: Boxes, image: Image.Image) -> list[list[float]]:
    return (boxes.corners.clip(0, 1).astype(float) * (image.size * 2)).tolist()


def panel(image: Image.Image, title: str, boxes: Boxes, names: Sequence[str]) -> Image.Image:
    size = max(12, max(image.size) // 36)
    font, bar = ImageFont.load_default(size), size * 3 // 2
    drawn = Image.new("RGB", (image.width, image.height + bar), "white")
    drawn.paste(image.convert("RGB"), (0, bar))
    pen = ImageDraw.Draw(drawn)
    pen.text((size // 4, bar // 2), title, "black", font, anchor="lm")
    worst_first = list(zip(in_pixels(boxes, image), boxes.classes, boxes.scores, strict=True))[::-1]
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
