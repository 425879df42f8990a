"""Darknet models: .cfg and .weights files, and the YOLO networks that ship with the package.

A detector has two outputs. Boxes are (left, top, right, bottom) as shares of the input's size.
Scores have a column for each class, and include the box's objectness.
"""

from dataclasses import replace
from pathlib import Path

from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.files import PathLike

from ..model import SourceModel
from ..pytorch.module import trace
from .cfg import Section, read_cfg
from .definitions import BUILTIN
from .network import Darknet
from .weights import load_weights, randomise

__all__ = ["BUILTIN", "builtin", "load"]

Size = int | tuple[int, int] | None


def load(
    cfg: PathLike, weights: PathLike | None = None, size: Size = None, needs_weights: bool = True
) -> SourceModel:
    """Read a .cfg file and its weights, which by default lie beside it under the same name.

    `size`, one number or (height, width), replaces the input size that the file states. Unless
    the caller `needs_weights`, a file without any gets seeded random ones.
    """
    cfg = Path(cfg)
    sections = read_cfg(cfg)
    beside = (path for path in cfg.parent.iterdir() if path.suffix.lower() == ".weights")
    weights = weights or next((path for path in beside if path.stem == cfg.stem), None)
    if weights is None and needs_weights:
        raise NeuroDeployError(f"{cfg} needs its weights beside it, as {cfg.stem}.weights.")
    return _build(str(cfg), sections, weights, size)


def builtin(name: str, weights: PathLike | None = None, size: Size = None) -> SourceModel:
    """One of `BUILTIN`, with the weights of a Darknet file or else seeded random ones."""
    if name not in BUILTIN:
        raise NeuroDeployError(f"There is no network '{name}'. Choose from: {', '.join(BUILTIN)}.")
    return _build(name, BUILTIN[name](), weights, size)


def _build(name: str, sections: list[Section], weights: PathLike | None, size: Size) -> SourceModel:
    network = Darknet(name, sections, (size, size) if isinstance(size, int) else size)
    if weights is None:
        randomise(network)
    else:
        load_weights(network, Path(weights))
    # RGB, whose pixels run from 0 to 1 by default.
    preprocessing = {"crop": None, "bgr": False, "letterbox": network.letterbox}
    model = trace(network.eval(), [network.input_shape])
    return replace(model, preprocessing=preprocessing, random_weights=weights is None)
