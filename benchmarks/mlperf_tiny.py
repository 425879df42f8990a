"""MLPerf Tiny's four tasks, from their own files.

`python -m benchmarks.mlperf_tiny` converts each one, and compares it with its source model.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import neurodeploy as nd
from benchmarks.models import DATA
from neurodeploy.ann.source import open_model
from neurodeploy.results.tables import Column, Table

FOLDER = DATA / "mlperf_tiny"


@dataclass(frozen=True)
class Task:
    """The inputs are as the model takes them. No test sample is among the calibration's."""

    model: Path
    calibration: np.ndarray
    test: np.ndarray
    labels: np.ndarray | None = None


def _arrays(path, key):
    with np.load(path) as arrays:
        return arrays[key], arrays["labels"]


def keywords():
    """A DS-CNN in int8. The inputs are its own int8 features."""
    calibration, _ = _arrays(FOLDER / "kws_calibration.npz", "inputs")
    test = _arrays(FOLDER / "kws_test.npz", "inputs")
    return Task(FOLDER / "kws_ref_model.tflite", calibration, *test)


def cifar10():
    """A ResNet-8 from Keras 2. It takes pixels from 0 to 255."""
    calibration, _ = _arrays(DATA / "cifar10" / "calibration.npz", "images")
    test, labels = _arrays(DATA / "cifar10" / "test.npz", "images")
    return Task(FOLDER / "pretrainedResnet.h5", np.float32(calibration), np.float32(test), labels)


def _photographs(*folders):
    batches = (nd.open_data(DATA / each, (96, 96, 3)) for each in folders)
    return np.concatenate([batch for each in batches for batch in each])


def wake_words(precision="int8"):
    """A MobileNetV1, "int8" or "float", that tells whether a photograph shows a person.

    The benchmark's own images are not at hand, so there are no labels. It is calibrated on VOC and
    ImageNet photographs, and tested on COCO's and on other ImageNet ones.
    """
    calibration = _photographs("voc100/JPEGImages", "imagenet_sample/calibration")
    test = _photographs("coco128_val/images", "imagenet_sample/test")
    return Task(FOLDER / f"vww_96_{precision}.tflite", calibration, test)


def anomalies():
    """An autoencoder of five frames of 128 bands, on one recording of 200 frames.

    Windows overlap, so the recording is cut in two first: no frame is in both halves.
    """
    frames = np.fromfile(FOLDER / "normal_id_01_00000000_hist_librosa.bin", np.float32)
    halves = (
        np.lib.stride_tricks.sliding_window_view(half, 640)[::128].copy()
        for half in np.split(frames, 2)
    )
    return Task(FOLDER / "ad01_fp32.tflite", *halves)


def anomaly_score(inputs, outputs):
    """The benchmark's score of a recording: the mean squared error of its windows."""
    return float(np.square(inputs - outputs).mean())


TASKS: dict[str, Callable[[], Task]] = {
    "keywords": keywords,
    "CIFAR-10": cifar10,
    "wake words": wake_words,
    "wake words, float": lambda: wake_words("float"),
    "anomalies": anomalies,
}


def _row(name, **settings):
    task = TASKS[name]()
    source = open_model(task.model)
    snn = nd.convert(source, task.calibration, **settings)
    found, change = nd.parity(source, snn, task.test, task.labels), None
    if name == "anomalies":
        outputs = source.run(task.test)[0], nd.simulate(snn, task.test).output
        wanted, score = (anomaly_score(task.test, each) for each in outputs)
        change = score / wanted - 1
    energy = nd.energy(snn, task.test[:200], model=source).estimates["45nm-fp32"]
    accuracy = found.ann_accuracy, found.snn_accuracy, found.agreement, change
    placed = nd.map_cores(snn)
    return (
        name,
        len(task.test),
        *accuracy,
        energy.snn / energy.ann_dense,
        placed.cores,
        placed.chips,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), help=", ".join(TASKS))
    parser.add_argument("--spikes", default="weighted")
    parser.add_argument("--method", default="quick")
    settings = vars(parser.parse_args())
    rows = [_row(name, **settings) for name in settings.pop("tasks")]
    shares = ("Source accuracy", "SNN accuracy", "Agreement", "Anomaly score's change")
    columns = [Column("Task"), Column("Samples", ","), *(Column(each, ".1%") for each in shares)]
    columns += [Column("Energy", ".2f"), Column("Cores", ","), Column("Chips", ",")]
    print(Table(f"MLPerf Tiny, with {settings['spikes']} spikes", columns, rows).render("markdown"))


if __name__ == "__main__":
    main()
