"""A saved run: the spiking network, and the forest that reads its output."""

from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from neurodeploy.data.arrays import StoredArray
from neurodeploy.results.tables import Column, Report, Table
from neurodeploy.runs import RESEARCH_ONLY
from neurodeploy.runtime.backends import Backend
from neurodeploy_sim import nir_io
from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.files import PathLike
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.importers import loading

from .copies import SKETCH_LENGTH, are_among
from .features import coding_of, simulated_features
from .forest import Forest
from .images import Images, read_images, read_labelled
from .metrics import Scores

NETWORK, FOREST, SEEN, SKETCHES = "network.nir", "forest.npz", "seen.npy", "sketches.npy"
EXACT_ONLY = (
    f"This run has no {SKETCHES}, so training images that were saved again in another form are "
    "scored as unseen. Train it again to have them recognised."
)


@dataclass(frozen=True, eq=False)
class Classifier:
    """`seen` holds the fingerprints of the training images. Runs of 0.2.0 have no `sketches`."""

    network: Network
    forest: Forest
    seen: np.ndarray
    sketches: np.ndarray | None = None

    @property
    def classes(self) -> list[str]:
        return self.forest.classes.tolist()

    @property
    def size(self) -> int:
        return coding_of(self.network).size

    def probabilities(self, images: Any, backend: Backend = "auto") -> np.ndarray:
        """For each of `classes`, from the network's output on that back end."""
        return self.forest.probabilities(simulated_features(self.network, images, backend))

    def score(self, images: Images, backend: Backend, include_seen: bool = False) -> Scores:
        """Training images flatter a forest, so they are left out unless `include_seen`."""
        require_known(images, self.classes)
        seen = np.isin(images.fingerprints(), self.seen)
        if self.sketches is not None:
            seen |= are_among(images.pixels, self.sketches)
        if seen.all() and not include_seen:
            raise NeuroDeployError(
                "Every one of these images was used in training. Pass others, or evaluate with "
                "--include-seen."
            )
        scored = images if include_seen else images.take(~seen)
        truth = [self.classes.index(label) for label in scored.labels]
        confusion = np.zeros((len(self.classes),) * 2, np.int64)
        np.add.at(confusion, (truth, self.probabilities(scored.pixels, backend).argmax(axis=1)), 1)
        scores = Scores.of(confusion, self.classes)
        if seen.any():
            fate = "inflate these figures" if include_seen else "are left out"
            scores.notes.append(f"Images that were used in training {fate}: {seen.sum()}.")
        scores.notes += [EXACT_ONLY] * (self.sketches is None)
        return scores

    def write(self, folder: Path) -> None:
        nir_io.save(self.network, folder / NETWORK)
        self.forest.save(folder / FOREST)
        np.save(folder / SEEN, self.seen)
        if self.sketches is not None:
            np.save(folder / SKETCHES, self.sketches)


def require_known(images: Images, classes: list[str]) -> None:
    for row in np.flatnonzero(~np.isin(images.labels, classes))[:1]:
        raise NeuroDeployError(
            f"Image {images.names[row]} has the label {str(images.labels[row])!r}, but the "
            f"training images' classes are {', '.join(classes)}."
        )


def _read_sketches(path: Path, images: int) -> np.ndarray:
    sketches = StoredArray(path).read()
    fitting = sketches.shape == (images, SKETCH_LENGTH) and sketches.dtype.kind == "f"
    if not (fitting and np.isfinite(sketches).all()):
        raise NeuroDeployError(f"{path} is damaged, or of another run. Train the run again.")
    return sketches


def load(run: PathLike) -> Classifier:
    """Read the folder that `train` wrote. Nothing in it is run as code."""
    folder = Path(run)
    for name in (NETWORK, FOREST, SEEN):
        if not (folder / name).is_file():
            raise NeuroDeployError(f"{folder} has no {name}. Name the folder that training wrote.")
    network = loading.load(folder / NETWORK)
    forest = Forest.load(folder / FOREST, prod(network.tail.output_shapes[0]))
    seen, file = StoredArray(folder / SEEN).read(), folder / SKETCHES
    sketches = _read_sketches(file, len(seen)) if file.exists() else None
    return Classifier(network, forest, seen, sketches)


def evaluate(
    run: PathLike,
    data: PathLike,
    labels: PathLike | None = None,
    backend: Backend = "auto",
    include_seen: bool = False,
) -> Scores:
    """Score a saved run on labelled images, leaving out those that it was trained on."""
    classifier = load(run)
    return classifier.score(read_labelled(data, classifier.size, labels), backend, include_seen)


@dataclass(repr=False)
class Predictions(Report):
    """`probabilities` has a row for each of `images`, and a column for each of `classes`."""

    images: list[str]
    predictions: list[str]
    classes: list[str]
    probabilities: np.ndarray
    notes: list[str]

    def tables(self) -> list[Table]:
        shares = [Column(f"Probability of {name}", ".3f") for name in self.classes]
        parts = zip(self.images, self.predictions, self.probabilities.tolist(), strict=True)
        rows = [[image, label, *row] for image, label, row in parts]
        return [Table("Predictions", [Column("Image"), Column("Class"), *shares], rows, self.notes)]


def predict(run: PathLike, data: PathLike, backend: Backend = "auto") -> Predictions:
    """The class of an image, or of each in a folder or an array file."""
    classifier = load(run)
    pixels, names = read_images(data, classifier.size)
    shares = classifier.probabilities(pixels, backend)
    labels = classifier.forest.classes[shares.argmax(axis=1)].tolist()
    return Predictions(names, labels, classifier.classes, shares, [RESEARCH_ONLY])
