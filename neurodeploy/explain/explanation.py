"""Explains a folder of images, and counts what the boxes and each map found."""

from dataclasses import dataclass
from itertools import chain

import numpy as np
from PIL import Image

from neurodeploy.data.images import open_image
from neurodeploy.report.boxes import save_picture
from neurodeploy.results.progress import track
from neurodeploy.results.tables import Column, Report, Table
from neurodeploy.runs import RESEARCH_ONLY
from neurodeploy.runtime.backends import Backend
from neurodeploy.tasks.detection.boxes import CONFIDENCE
from neurodeploy.training import Detector, open_run
from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.files import PathLike, refuse_existing, require_kind, staged
from neurodeploy_sim.core.network import Network

from .counting import LEVEL, Count, box_marks, map_marks
from .maps import resized
from .overlays import row_of_panels
from .views import MASK, Ann, Spiking, activation_layers, look


@dataclass(repr=False)
class Explanation(Report):
    """`counts` are over the `annotated` images, whose lesions are known."""

    images: int
    annotated: int
    layer: str
    counts: list[Count]
    notes: list[str]

    def tables(self) -> list[Table]:
        columns = [Column("Network"), Column("Marked by")]
        columns += [Column(title, ",") for title in ("Found", "Missed", "False")]
        title = f"Explained {self.images:,} images, of which {self.annotated:,} are annotated"
        rows = [list(vars(count).values()) for count in self.counts]
        return [Table(title, columns, rows, self.notes).without_empty_columns()]


def _layers(detector: Detector, layer: str | None) -> list[str]:
    known = activation_layers(detector.model)
    if layer and layer not in known:
        raise NeuroDeployError(f"There is no layer '{layer}'. Choose from: {', '.join(known)}.")
    has_mask = detector.recipe.model == "saliency" and detector.recipe.saliency
    return [layer or known[-1], *[MASK] * has_mask]


def explain(
    run: PathLike | Detector,
    data: PathLike,
    out: PathLike,
    snn: Network | None = None,
    layer: str | None = None,
    occlude: bool = True,
    unseen: bool = False,
    confidence: float = CONFIDENCE,
    limit: int | None = None,
    backend: Backend = "auto",
    threads: int | None = None,
    overwrite: bool = False,
) -> Explanation:
    """Write each image's overlays as NAME.png into the folder `out`, and its maps as NAME.npz.

    `snn` is by default the run's own network, if it has one. Eigen-CAM is of `layer`, by default
    the last before the predictions. `unseen` leaves out the images that the training saw.
    """
    refuse_existing(out, overwrite)
    require_kind(out, folder=True)
    detector = open_run(run)
    layers, snn = _layers(detector, layer), snn or detector.network()
    networks: list[Ann | Spiking] = [Ann(detector)]
    if snn:
        spiking = Spiking(snn, backend, threads)
        spiking.check(detector, layers)
        networks.append(spiking)
    images = detector.images(data, "unseen" if unseen else "all", limit)
    cases, counts = images.collection.cases, dict[tuple[str, str], Count]()
    with staged(out, overwrite) as fresh:
        listed = zip(cases, images.names, chain.from_iterable(images), strict=True)
        for case, name, sample in track(listed, "Explaining", len(cases)):
            image, rows, kept = open_image(case.path), [], dict[str, np.ndarray]()
            for network in networks:
                boxes, maps = look(network, sample, layers, occlude, confidence)
                drawing = network.name, boxes, detector.classes, maps
                rows.append(row_of_panels(image, case.objects or (), *drawing))
                kept |= {f"{network.name} {method}": values for method, values in maps.items()}
                if case.objects is None:
                    continue
                marks = {"Boxes": box_marks(boxes)}
                marks |= {k: map_marks(resized(v, *sample.shape[1:])) for k, v in maps.items()}
                for method, places in marks.items():
                    key = network.name, method
                    counts.setdefault(key, Count(*key)).add(places, case.objects)
            save_picture(Image.fromarray(np.vstack(rows)), fresh / f"{name}.png")
            np.savez(fresh / f"{name}.npz", allow_pickle=False, **kept)
    notes = [f"Drawn in {out}. Eigen-CAM is of {layers[0]}.", *images.collection.notes]
    if counts:
        notes.append(
            f"A mark is the centre of a box, or of a region where a map reaches {LEVEL}. A lesion "
            "is found if a mark lies in its box, and any other mark is false."
        )
        if seen := int(detector.fitted(images.collection).sum()):
            notes.append(f"The training saw {seen} of these images. Pass --unseen to skip them.")
    if not snn:
        notes.append("For maps from spikes, `convert` the run and pass the network as --snn.")
    annotated = sum(case.objects is not None for case in cases)
    return Explanation(
        len(cases), annotated, layers[0], [*counts.values()], [*notes, RESEARCH_ONLY]
    )
