"""The training runs, and what is measured on each."""

import json
import time
from dataclasses import asdict, dataclass, replace
from functools import cache

import numpy as np
import torch

import neurodeploy as nd
from benchmarks.lava_match import differences
from benchmarks.models import DATA
from neurodeploy.analysis.published import ARITHMETIC
from neurodeploy.medical import open_cases
from neurodeploy.medical.scans import Scans
from neurodeploy.tasks.detection.boxes import OVERLAP, decode
from neurodeploy.tasks.detection.metrics import Precision, kept_interval
from neurodeploy.tasks.detection.scoring import LOWEST_SCORE
from neurodeploy.training import Recipe, open_run
from neurodeploy.training.detector import NETWORK, WEIGHTS, preprocessing_of
from neurodeploy.training.scoring import score, truth_of
from neurodeploy.training.trainer import parts_of, train_on

STEPS = (16, 32, 64)
DETECTORS = {
    "best-1": "Saliency, ConvNeXt-atto",
    "busi-small": "busi-small",
    "tiny-yolo": "Tiny-YOLO",
}
"""The runs whose energy is measured, and which are checked in Lava."""
CALIBRATION_IMAGES = 128
ABLATION = {
    "backbone": {"pyramid": False, "saliency": False},
    "pyramid": {"saliency": False},
    "saliency": {"pyramid": False},
    "both": {},
}
SHORT = {
    **{f"csp-{size}": {"model": f"csp-{size}"} for size in "nsml"},
    "transformer": {"model": "csp-s-transformer"},
    "low": {"augment": "low"},
    "medium": {"augment": "medium"},
}
SEARCH = {
    **{f"rate-{rate}": {"learning_rate": rate} for rate in (0.0003, 0.001, 0.003, 0.008)},
    "high": {"learning_rate": 0.001, "augment": "high"},
}
_FREE = Recipe(size=128, epochs=30, batch_size=16, augment="strong", validate=False, anchors=False)
_FINE_TUNED = replace(_FREE, learning_rate=2e-3)
_ATTO = "timm/convnext_atto.d2_in1k"
DESIGNS = {
    "anchors": replace(_FREE, anchors=True),
    "resnet18": _FREE,
    "convnext_atto": replace(_FINE_TUNED, backbone=_ATTO),
    "convnext_atto-320": replace(_FINE_TUNED, backbone=_ATTO, size=320, epochs=20),
    "convnext_atto-long": replace(_FINE_TUNED, backbone=_ATTO, epochs=90),
    "convnext_tiny": replace(_FINE_TUNED, backbone="timm/convnext_tiny.in12k_ft_in1k", epochs=15),
    "efficientnet_b0": replace(_FINE_TUNED, backbone="timm/efficientnet_b0.ra_in1k"),
    "slim-mobilenet_v2": replace(_FINE_TUNED, backbone="timm/mobilenetv2_100.ra_in1k", slim=True),
}
BEST = replace(DESIGNS["convnext_atto"], size=224, epochs=40, average=True)
TEACHER = replace(BEST, size=128, epochs=60)
SMALL = replace(TEACHER, backbone="small", epochs=200, learning_rate=3e-3)
FOLDS = range(1, 6)


@dataclass(frozen=True)
class Job:
    """`protocol` is "clean", "inner", "paper" or "leaky" for BUSI, or "mias".

    `spikes` is the code that the trained detector is converted to, if any.
    """

    name: str
    protocol: str
    recipe: Recipe
    spikes: str | None = None
    transfer: str | None = None
    searched: bool = False
    teacher: str | None = None

    def needs(self, other):
        waits = self.searched and other.name.startswith("search")
        return waits or other.name in (self.transfer, self.teacher)

    def settled(self, out):
        """With the settings that did best on the validation images, if it takes those."""
        tried = {k: out / f"search-{k}.json" for k in SEARCH}
        scores = {
            k: json.loads(v.read_text())["ann"]["map50"] for k, v in tried.items() if v.exists()
        }
        if not self.searched or len(scores) < len(SEARCH):
            return self
        return replace(self, recipe=replace(self.recipe, **SEARCH[max(scores, key=scores.get)]))


def all_jobs(backbone):
    """By part. The search and the designs never score the held-out images."""
    base = Recipe(backbone=backbone, size=160, epochs=30, batch_size=16, validate=False)
    trial = replace(base, size=128, epochs=20, validate=True)
    untrained = Recipe(batch_size=16, learning_rate=2e-3, validate=False)
    tiny = replace(untrained, model="tiny-yolo", size=160, epochs=60)
    short = replace(untrained, model="csp-s", size=128, augment="high", epochs=20)
    source = replace(short, model="csp-n", size=160, epochs=60)
    mias = replace(source, size=256, clahe=True, one_class=True, epochs=100)
    student = DESIGNS["slim-mobilenet_v2"]
    folds = [replace(mias, fold=fold) for fold in FOLDS]
    films = [replace(BEST, clahe=True, one_class=True, epochs=80, fold=fold) for fold in FOLDS]
    return {
        "search": [Job(f"search-{k}", "clean", replace(trial, **v)) for k, v in SEARCH.items()],
        "designs": [Job(f"design-{k}", "inner", v) for k, v in DESIGNS.items()]
        + [Job("design-taught", "inner", student, teacher="design-convnext_atto")],
        "best": [Job(f"best-{n}", "clean", replace(BEST, fold=n), "weighted") for n in FOLDS]
        + [Job("paper-best", "paper", BEST, "weighted")]
        + [Job(f"mias-best-{each.fold}", "mias", each) for each in films]
        + [Job(f"mias-busi-{each.fold}", "mias", each, transfer="best-1") for each in films],
        "small": [
            Job("teacher", "clean", TEACHER),
            Job("busi-small", "clean", SMALL, "weighted", teacher="teacher"),
        ],
        "tiny": [Job("tiny-yolo", "clean", tiny, "signed")],
        "busi": [
            Job(f"{protocol}-{name}", protocol, replace(base, **changes), "signed", searched=True)
            for protocol in ("clean", "paper")
            for name, changes in ABLATION.items()
        ]
        + [Job("leaky-both", "leaky", base, searched=True)],
        "long": [
            Job("leaky-long", "leaky", replace(base, epochs=80), searched=True),
            Job("clean-default", "clean", Recipe(backbone=backbone, validate=False)),
        ],
        "mias": [Job("source", "clean", source)]
        + [Job(f"mias-scratch-{each.fold}", "mias", each) for each in folds]
        + [Job(f"mias-transfer-{each.fold}", "mias", each, transfer="source") for each in folds],
        "short": [Job(f"short-{k}", "clean", replace(short, **v)) for k, v in SHORT.items()],
    }


@cache
def _cases(name):
    return open_cases(DATA / name).annotated()


@cache
def _scans(name, size, clahe, every):
    found = _cases(name)
    if name == "mias":  # As in the paper: only films with lesions, and those as one class.
        found = found.take(n for n, case in enumerate(found.cases) if case.objects).as_one_class()
    found = found.take(range(0, len(found), every))
    return Scans.read(found, size, preprocessing_of(Recipe(clahe=clahe)))


def scans_for(job, quick):
    name = "mias" if job.protocol == "mias" else "busi"
    return _scans(name, job.recipe.size, job.recipe.clahe, 12 if quick else 1)


def _as_in_the_paper(scans):
    """No normal images, and each malignant one again, turned by 90 degrees."""
    cases = scans.collection.cases
    kept = [row for row, case in enumerate(cases) if case.objects]
    twins = [row for row in kept if "malignant" in cases[row].labels]

    def turned(case):
        boxes = [(x, *x.corners) for x in case.objects]
        objects = [x._replace(corners=(y0, 1 - x1, y1, 1 - x0)) for x, x0, y0, x1, y1 in boxes]
        corners = {x.corners: y.corners for x, y in zip(case.objects, objects, strict=True)}
        shapes = {corners[box]: np.rot90(shape) for box, shape in case.shapes.items()}
        return replace(case, objects=objects, shapes=shapes)

    doubled = [cases[row] for row in kept] + [turned(cases[row]) for row in twins]
    pixels = np.concatenate([scans.pixels[kept], np.rot90(scans.pixels[twins], axes=(2, 3))])
    return Scans(replace(scans.collection, cases=doubled), pixels, scans.signatures[kept + twins])


def parts_for(job, quick):
    scans = scans_for(job, quick)
    if job.protocol == "leaky":
        doubled = _as_in_the_paper(scans)
        test, *rest = np.array_split(np.random.default_rng(0).permutation(len(doubled)), 5)
        rows = {"train": np.concatenate(rest), "validation": test[:0], "test": test}
        return {part: doubled.take(each) for part, each in rows.items()}
    parts = parts_of(scans, job.recipe)
    if job.protocol == "inner":  # Fold 1 is left alone, and fold 2 validates.
        second = parts_of(scans, replace(job.recipe, fold=2))["test"].collection.names
        rest, validates = parts["train"], np.isin(parts["train"].collection.names, second)
        rows = {"train": np.flatnonzero(~validates), "test": np.flatnonzero(validates)}
        return parts | {part: rest.take(each) for part, each in rows.items()}
    if job.protocol == "paper":
        parts |= {part: _as_in_the_paper(parts[part]) for part in ("train", "test")}
    return parts


def _spiking(detector, parts, boxes, spikes):
    train, test = parts["train"], parts["test"]
    chosen = train.take(np.random.default_rng(0).permutation(len(train))[:CALIBRATION_IMAGES])
    source, rated = detector.source, spikes != "weighted"
    if not (path := detector.folder / NETWORK).exists():
        how = {"spikes": spikes} | ({"method": "quick", "steps": STEPS[-1]} if rated else {})
        nd.save(nd.convert(source, list(chosen.batches()), **how), path)
    network, images = nd.load(path), np.concatenate(list(test.batches()))
    truth, sweep = truth_of(test.collection, detector.classes), {}
    for steps in STEPS if rated and detector.folder.name in DETECTORS else [network.steps]:
        run = nd.simulate(network, images, threads=1, steps=steps)
        found = decode(run.outputs, LOWEST_SCORE, OVERLAP)
        priced = nd.energy(network, images, source, ARITHMETIC.values(), steps)
        sweep[steps] = score(found, test.collection, detector.classes).to_dict() | {
            "kept_interval": kept_interval(Precision(boxes, truth), Precision(found, truth)),
            "accumulates": run.accumulates.mean(),
            "macs": run.macs.mean(),
            "joules": [each.snn for each in priced.estimates.values()],
        }
    return {
        "snn": sweep,
        "conversion": network.metadata["conversion"],
        "macs": priced.ann_dense_macs,
        "joules": [each.ann_dense for each in priced.estimates.values()],
    }


def run(job, out, quick):
    """Write the job's figures into NAME.json as they come. A stopped training resumes."""
    job = job.settled(out)
    start, parts, folder = time.monotonic(), parts_for(job, quick), out / job.name
    if (folder / WEIGHTS).exists():
        detector = open_run(folder)
    else:
        earlier, teacher = (x and open_run(out / x) for x in (job.transfer, job.teacher))
        detector = train_on(parts, folder, job.recipe, earlier, teacher=teacher)
    scored = parts["validation" if job.recipe.validate else "test"]
    boxes = detector.find(scored.batches(), LOWEST_SCORE)
    result = {
        "recipe": asdict(job.recipe),
        "device": torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU",
        "parameters": sum(each.numel() for each in detector.model.parameters()),
        "training_images": len(parts["train"]),
        "history": detector.history,
        "ann": score(boxes, scored.collection, detector.classes).to_dict(),
    }

    def write(**more):
        result.update(more)
        (out / f"{job.name}.json").write_text(json.dumps(result))

    write(complete=not job.spikes)
    if job.spikes:
        write(**_spiking(detector, parts, boxes, job.spikes), complete=True)
    return f"{job.name}: mAP {result['ann']['map50']:.3f} after {time.monotonic() - start:.0f} s"


def check_in_lava(name, out, quick):
    held_out = parts_for(Job(name, "clean", open_run(out / name).recipe), quick)["test"]
    network, image = nd.load(out / name / NETWORK), next(held_out.batches(1))
    lava, own = (nd.simulate(network, image, on, record="spikes") for on in ("lava", "cpu"))
    result = {"spikes": int(lava.fired.sum()), "differences": int(differences(lava, own))}
    (out / f"lava-{name}.json").write_text(json.dumps(result))
    return f"{name}: {result['differences']} differences in Lava"
