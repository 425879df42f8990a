"""Results as HTML. Templates escape every value, and pictures travel inside the page."""

import base64
import io
import warnings
from functools import cache
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from neurodeploy.results.tables import printable


def _address(file: io.BytesIO, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def _figure(figure: Any) -> str:
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # Names may be in any script.
        figure.savefig(file, format="png", metadata={"Software": None})
    return _address(file, "png")


def _photo(image: Image.Image) -> str:
    file = io.BytesIO()
    image.save(file, "jpeg", quality=88)
    return _address(file, "jpeg")


def _density(counts: np.ndarray) -> str:
    """Darker where there are more, on a logarithmic scale. Empty cells are transparent."""
    pixels, file = np.empty((*counts.shape, 4), np.uint8), io.BytesIO()
    pixels[..., :3] = 23, 78, 145
    pixels[..., 3] = (counts > 0) * (50 + 205 * np.log1p(counts) / np.log1p(counts.max()))
    Image.fromarray(pixels[::-1]).save(file, "png")
    return _address(file, "png")


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"figure": _figure, "photo": _photo, "density": _density}
    templates.filters["printable"] = printable
    return templates


def render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(values)
