"""What decides a training run, and where one lies. This module stays light, for `--help`."""

import os
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal, get_args

from neurodeploy.conversion.settings import FRAMED
from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.files import PathLike

Architecture = Literal[
    "saliency", "csp-n", "csp-s", "csp-m", "csp-l", "csp-s-transformer", "yolo-v3", "tiny-yolo"
]
Preset = Literal["none", "low", "medium", "high", "upright", "strong"]

SHAPE = ("backbone", "slim", "pyramid", "saliency", "anchors")
"""The settings of the saliency detector's architecture."""
MAX_SIZE = 2048
SHIPPED = Path(__file__).with_name("training") / "shipped"
_RATE_SETTINGS = {"steps", "max_steps", "method", "neuron", "schedule", "reset", "encoding"}
RESEARCH_ONLY = "For research only. This is not a medical device, and must not guide diagnosis."


def run_folder(run: PathLike) -> Path:
    """The folder itself, or else that of the shipped detector with this name."""
    path, shipped = Path(run), SHIPPED / Path(run).name
    return shipped if len(path.parts) == 1 and not path.exists() and shipped.is_dir() else path


def conversion_of_run(stated: dict[str, Any]) -> dict[str, Any]:
    """A run gets weighted spikes, unless the keywords ask for another code.

    A rate code is then a signed one, whose spikes take early errors back.
    """
    if stated.get("spikes") in FRAMED or stated.get("stock"):
        return stated
    if stated.keys() & {"spikes", *_RATE_SETTINGS}:
        return {"steps": 64, "spikes": "signed"} | stated
    return {"spikes": "weighted"} | stated


def is_run(model: Any) -> bool:
    """Every other model is a file."""
    return isinstance(model, str | os.PathLike) and run_folder(model).is_dir()


@dataclass(frozen=True)
class Recipe:
    """`backbone`, `slim`, `pyramid`, `saliency` and `anchors` shape the saliency detector alone.

    The images are dealt into `folds`, and number `fold` of them is held out.
    """

    model: Architecture = "saliency"
    backbone: str = "timm/resnet18.a1_in1k"
    pyramid: bool = True
    saliency: bool = True
    size: int = 224
    clahe: bool = False
    one_class: bool = False
    augment: Preset = "upright"
    balance: bool = False
    epochs: int = 40
    batch_size: int = 32
    learning_rate: float = 1e-3
    folds: int = 5
    fold: int = 1
    validate: bool = True
    seed: int = 0
    slim: bool = False
    anchors: bool = True
    average: bool = False

    def __post_init__(self) -> None:
        for each in fields(self):
            value = getattr(self, each.name)
            if choices := get_args(each.type):
                if value not in choices:
                    wanted = ", ".join(choices)
                    raise NeuroDeployError(f"{each.name} is {value!r}. Choose from {wanted}.")
            elif type(value) is not each.type:
                wanted = type(each.default).__name__
                raise NeuroDeployError(f"{each.name} is {value!r}, but must be a plain {wanted}.")
        rules = {
            f"size must be a multiple of 32 from 64 to {MAX_SIZE}": (
                self.size in range(64, MAX_SIZE + 1, 32)
            ),
            "epochs and batch_size must be at least 1": min(self.epochs, self.batch_size) >= 1,
            "learning_rate must lie between 0 and 1": 0 < self.learning_rate < 1,
            "folds must be at least 2": self.folds >= 2,
            f"fold must be 1 to {self.folds}": 1 <= self.fold <= self.folds,
            "seed must be 0 to 2 ** 32 - 1": 0 <= self.seed < 1 << 32,
            f"Only the saliency model has a choice of {', '.join(SHAPE)}": (
                self.model == "saliency"
                or all(getattr(self, key) == getattr(Recipe, key) for key in SHAPE)
            ),
        }
        for rule, kept in rules.items():
            if not kept:
                raise NeuroDeployError(f"{rule}.")
