"""A trained detector, and the run folder that holds it. Nothing in that folder is code."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import nn

from neurodeploy.ann.pytorch.module import trace
from neurodeploy.ann.source import SourceModel
from neurodeploy.data.preprocessing import Preprocessing
from neurodeploy.medical import Collection, open_cases
from neurodeploy.medical.cases import LESION
from neurodeploy.medical.scans import CaseImages
from neurodeploy.medical.splits import SAME_IMAGE, distances, signatures_of
from neurodeploy.runs import Recipe, run_folder
from neurodeploy.tasks.detection.boxes import OVERLAP, Boxes, decode
from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.files import PathLike, staged
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.importers.loading import load
from neurodeploy_sim.schema import validated

from .models.backbones import backbone, shaped_like
from .models.blocks import Weights
from .models.csp import CspYolo
from .models.darknets import darknet
from .models.saliency import SaliencyDetector

RECORD, WEIGHTS, SPLIT = "run.json", "model.safetensors", "split.json"
CHECKPOINT, NETWORK = "checkpoint.safetensors", "network.nir"
VERSION = 1

Part = Literal["unseen", "fitted", "all"]


def build(recipe: Recipe, classes: int, weights: Weights | None = None) -> nn.Module:
    """An untrained model. `weights`, which it is about to get, spare fetching its backbone."""
    if recipe.model == "saliency":
        own = {key.removeprefix("backbone."): value for key, value in (weights or {}).items()}
        trunk = backbone(recipe.backbone, recipe.slim) if weights is None else shaped_like(own)
        return SaliencyDetector(trunk, classes, recipe.pyramid, recipe.saliency, recipe.anchors)
    if recipe.model.startswith("csp"):
        return CspYolo(recipe.model[4], classes, recipe.model.endswith("transformer"))
    return darknet(recipe.model.replace("tiny-yolo", "tiny-yolo-v2"), classes, recipe.size)


def preprocessing_of(recipe: Recipe) -> Preprocessing:
    return Preprocessing(scan=True, clahe=recipe.clahe, for_pixels=True)


def record_of(recipe: Recipe, classes: list[str], digests: dict[str, str]) -> dict[str, Any]:
    return {"version": VERSION, "classes": classes, "recipe": asdict(recipe), "digests": digests}


@dataclass(eq=False)
class Detector:
    """`split` has each image's name and signature, by part. `history` has a row an epoch.

    `digests` tell whether the data is still that of the training. Runs of 0.2.0 have none.
    """

    recipe: Recipe
    classes: list[str]
    model: nn.Module
    split: dict[str, dict[str, str]]
    history: list[dict[str, Any]] = field(default_factory=list)
    folder: Path | None = None
    digests: dict[str, str] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, int, int]:
        return 1, self.recipe.size, self.recipe.size

    @cached_property
    def source(self) -> SourceModel:
        """The model as `convert`, `parity`, `energy` and `latency` take it."""
        traced = trace(self.model.cpu().eval(), [self.shape])
        return replace(traced, preprocessing=preprocessing_of(self.recipe).to_dict())

    def network(self) -> Network | None:
        """The spiking network that was saved in the run's folder, if one was."""
        return (
            load(self.folder / NETWORK)
            if self.folder and (self.folder / NETWORK).is_file()
            else None
        )

    @torch.no_grad()
    def outputs(self, images: np.ndarray) -> list[np.ndarray]:
        device = next(self.model.parameters()).device
        return [each.cpu().numpy() for each in self.model.eval()(torch.tensor(images).to(device))]

    def find(self, batches: Iterable[Any], confidence: float) -> list[Boxes]:
        return [x for batch in batches for x in decode(self.outputs(batch), confidence, OVERLAP)]

    def fitted(self, found: Collection) -> np.ndarray:
        """Whether each image, under any name and at any size, had a part in the training."""
        rows = [(part, text) for part, images in self.split.items() for text in images.values()]
        stored = np.array([np.unpackbits(np.frombuffer(bytes.fromhex(x), "u1")) for _, x in rows])
        parts = np.array([part for part, _ in rows])
        held_out, earlier, seen = parts == "test", parts == "earlier", []
        for apart in distances(signatures_of(found), stored):
            # An earlier run's copy of a held-out image counts, although it is not the nearest.
            nearest, same = apart.argmin(), apart <= SAME_IMAGE
            seen.append((same[nearest] and not held_out[nearest]) or same[earlier].any())
        return np.array(seen)

    def cases(self, data: PathLike | Collection, part: Part = "all") -> Collection:
        """The images in `data`. "fitted" takes those that the training saw, if there are any."""
        found = data if isinstance(data, Collection) else open_cases(data)
        found = found.as_one_class() if self.classes == [LESION] else found
        if part == "all" or not (fitted := self.fitted(found)).any():
            return found
        if part == "fitted":
            return found.take(np.flatnonzero(fitted))
        if fitted.all():
            raise NeuroDeployError(
                f"The detector was trained on every image in {found.root}. Pass other images."
            )
        note = f"Left out, because the training saw them: {fitted.sum()} of {len(found)} images."
        return replace(found.take(np.flatnonzero(~fitted)), notes=[*found.notes, note])

    def images(
        self, data: PathLike | Collection, part: Part = "all", limit: int | None = None
    ) -> CaseImages:
        """`cases`, prepared as for training. Unseen images without marks give way to the marked."""
        found = self.cases(data, part)
        found = found.annotated() if part == "unseen" and found.classes else found
        return CaseImages(found, self.classes, self.shape, preprocessing_of(self.recipe), limit)

    def record(self) -> dict[str, Any]:
        return record_of(self.recipe, self.classes, self.digests)

    def save(self, folder: Path) -> None:
        """Kernels are stored in half precision, and rounded so here too."""
        state = self.model.state_dict()
        small = {k: (v.half() if v.ndim > 1 else v).cpu().contiguous() for k, v in state.items()}
        self.model.load_state_dict(small)
        with staged(folder, overwrite=True) as fresh:
            write_description(fresh, self.record() | {"history": self.history}, self.split)
            (fresh / WEIGHTS).write_bytes(save(small))
        self.folder = folder


def write_description(folder: Path, record: dict[str, Any], split: dict[str, Any]) -> None:
    folder.mkdir()
    for name, content in ((RECORD, record), (SPLIT, split)):
        (folder / name).write_text(json.dumps(content, indent=1) + "\n", "utf-8")


@contextmanager
def reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except NeuroDeployError:
        raise
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RuntimeError) as error:
        raise NeuroDeployError(f"The run {folder} is damaged: {str(error)[:200]}") from None
    except SafetensorError as error:
        raise NeuroDeployError(f"The weights in {folder} are damaged: {error}") from None


def open_run(run: PathLike | Detector) -> Detector:
    """Load what `train` wrote, or the shipped "busi-small"."""
    if isinstance(run, Detector):
        return run
    folder = run_folder(run)
    if not (folder / RECORD).is_file():
        inner = next(folder.glob(f"fold-*/{RECORD}"), None)
        advice = f"Pass one fold, such as {inner.parent}" if inner else "`detect train` makes one"
        raise NeuroDeployError(f"{folder} is no run: it has no {RECORD}. {advice}.")
    if not (folder / WEIGHTS).is_file():
        raise NeuroDeployError(
            f"The run {folder} is unfinished. To resume it, repeat its command without --overwrite."
        )
    with reading(folder):
        record, split = (json.loads((folder / name).read_bytes()) for name in (RECORD, SPLIT))
        if record["version"] != VERSION:
            raise NeuroDeployError(f"The run {folder} needs another version of NeuroDeploy.")
        recipe = validated(record["recipe"], Recipe, f"The recipe of {folder}")
        classes = list(map(str, record["classes"]))
        if {len(bytes.fromhex(x)) for images in split.values() for x in images.values()} != {32}:
            raise ValueError(f"{SPLIT} lacks the images' signatures")
        weights = load_file(folder / WEIGHTS)
        with torch.random.fork_rng([]):
            model = build(recipe, len(classes), weights)
        model.load_state_dict(weights)
        digests = dict(record.get("digests", {}))
        return Detector(recipe, classes, model.eval(), split, record["history"], folder, digests)
