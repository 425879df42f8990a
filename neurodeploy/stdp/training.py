"""From labelled images to a saved run, scored on images that it has not seen."""

import numpy as np

from neurodeploy.results.tables import Column, Table
from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.files import PathLike, refuse_existing, require_kind, staged

from . import pictures
from .classifier import Classifier, load, require_known
from .copies import first_copies, sketches_of
from .features import StdpFeatures
from .forest import Forest, forest_for
from .images import Images, hold_out, read_labelled, with_jittered_copies
from .metrics import Scores
from .presets import Features, Preset, preset_named

MAX_CLASSES, MAX_COPIES = 256, 20
BY_IMAGE = (
    "The split is by image. If a patient has several images, that flatters the result: pass "
    "--groups."
)


def _split_table(parts: dict[str, Images]) -> Table:
    rows = [
        [str(name), str(label), part]
        for part, images in parts.items()
        for name, label in zip(images.names, images.labels, strict=True)
    ]
    return Table("Split", [Column("file"), Column("label"), Column("split")], rows)


def train(
    data: PathLike,
    out: PathLike,
    *,
    labels: PathLike | None = None,
    test: PathLike | None = None,
    test_share: float = 0.25,
    groups: PathLike | None = None,
    preset: str | Preset = "paper",
    features: Features = "potentials",
    learn: bool = True,
    copies: int = 0,
    seed: int = 0,
    overwrite: bool = False,
) -> Scores:
    """Train the network and the forest, write them to the folder `out`, and score what was written.

    The held-out images are `test`, or else `test_share` of `data`. `groups` is a table that gives
    each file's patient, and keeps a patient's images on one side. The forest also learns from
    `copies` jittered copies of each training image.
    """
    require_kind(out, folder=True)
    refuse_existing(out, overwrite)
    if test is not None and groups is not None:
        raise NeuroDeployError("--groups guides the split, so it excludes --test.")
    if not 0 <= copies <= MAX_COPIES:
        raise NeuroDeployError(f"copies must lie between 0 and {MAX_COPIES}, not at {copies}.")
    chosen = preset_named(preset)
    known = read_labelled(data, chosen.coding.size, labels)
    classes = np.unique(known.labels).tolist()
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise NeuroDeployError(f"{data} needs 2 to {MAX_CLASSES} classes, but has {len(classes)}.")
    if test is None:
        originals = known._replace(pixels=known.pixels[first_copies(known.pixels)])
        held = hold_out(originals, test_share, groups, seed)
        known, unseen = known.take(~held), known.take(held)
    else:
        unseen = read_labelled(test, chosen.coding.size)
        require_known(unseen, classes)

    with staged(out, overwrite) as folder:
        folder.mkdir()
        extractor = StdpFeatures(chosen, features, learn, seed).fit(known.pixels)
        examples = extractor.transform(with_jittered_copies(known.pixels, copies, seed))
        forest = forest_for(chosen).fit(examples, np.tile(known.labels, copies + 1))
        seen = known.fingerprints(), sketches_of(known.pixels)
        Classifier(extractor.network_, Forest.of(forest), *seen).write(folder)
        scores = load(folder).score(unseen, "cpu")
        scores.notes.append(f"Trained on {len(known.names)} other images, with {features}.")
        scores.notes += [BY_IMAGE] * (test is None and groups is None)
        (folder / "report.json").write_text(scores.render("json"), "utf-8")
        split = _split_table({"train": known, "test": unseen})
        (folder / "split.csv").write_text(split.as_csv() + "\n", "utf-8")
        pictures.kernels(chosen, extractor.weights_).savefig(folder / "kernels.png")
        pictures.convergence(extractor.convergence_).savefig(folder / "convergence.png")
        pictures.confusion(scores).savefig(folder / "confusion.png")
    return scores
