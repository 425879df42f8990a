"""The time for one image: detectors and their spiking conversions, on the CPU and the GPU.

    python -m benchmarks.latency [--quick] [--models yolo-v3 ...] [--format csv]

The images are pieces of the two photographs that come with scikit-learn, so nothing is downloaded.
"""

import argparse
import sys
import time
from typing import get_args

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_images

import neurodeploy as nd
from neurodeploy.ann import darknet
from neurodeploy.cost.ann_counts import MacCounter
from neurodeploy.results.tables import Column, Format, Table

from .models import DATA

STEPS = 32
TITLES = {
    "tiny-yolo-v2": "Tiny-YOLO v2",
    "tiny-yolo-v3": "Tiny-YOLO v3",
    "yolo-v3": "YOLOv3",
    "yolo-fastest": "YOLO-Fastest-XL",
}
TIMED = (
    ("PyTorch", "CPU"),
    ("onnxruntime", "CPU"),
    ("PyTorch", "GPU"),
    ("NeuroDeploy", "CPU"),
    ("NeuroDeploy", "GPU"),
)


def pictures(shape, count):
    rng = np.random.default_rng(0)
    photographs = load_sample_images().images
    for number in range(count):
        top, left = rng.integers(100), rng.integers(300)
        piece = photographs[number % 2][top : top + 320, left : left + 320]
        yield nd.Preprocessing().image(Image.fromarray(piece), shape)


def measure(name, options):
    if name == "yolo-fastest":
        cfg = DATA / "yolo_fastest" / "yolo-fastest-1.1-xl.cfg"
        model, weights = darknet.load(cfg, size=64 if options.quick else None), "trained"
    else:
        model, weights = darknet.builtin(name, size=64 if options.quick else 416), "random"
    shape = model.input_shapes[0]
    images = np.stack(list(pictures(shape, 6)))
    network = nd.convert(model, images[:4], steps=options.steps, method="quick")
    seconds = 0 if options.quick else 0.5
    result = nd.latency(network, images[4:], model, threads=options.threads, seconds=seconds)
    macs = sum(layer.dense_macs for layer in MacCounter(model.graph).layers())
    return [TITLES[name], weights, f"{shape[1]} x {shape[2]}", macs / 1e9], result


def table(measured, steps):
    columns = [Column("Model"), Column("Weights"), Column("Image"), Column("Billion MACs", ".2f")]
    for runtime, device in TIMED:
        title = f"SNN, {device}" if runtime == "NeuroDeploy" else f"ANN, {runtime}, {device}"
        columns += [Column(title, "s"), Column(f"{title}, p95", "s")]
    rows, reasons, hardware = [], set(), {}
    for row, result in measured:
        timings = {(each.runtime, each.device): each for each in result.timings}
        for timing in map(timings.get, TIMED):
            row += [timing.median or "not measured", timing.p95]
            hardware[timing.device] = timing.hardware
            if not timing.median:
                reasons.add(f"{timing.runtime} on the {timing.device} was {timing.status}.")
        rows.append(row)
    notes = [
        f"CPU: {hardware['CPU']}, {result.threads} threads. GPU: {hardware['GPU'] or 'none'}.",
        "Medians and 95th percentiles after warm-up, transfers included, without NMS.",
        "Random weights leave an ANN's time as it is, but an SNN's depends on its spikes: a "
        "trained network would differ.",
        *sorted(reasons),
    ]
    title = f"Time for one image; the SNNs run {steps} steps"
    return Table(title, columns, rows, notes).without_empty_columns()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="small images, to try the script")
    parser.add_argument("--models", nargs="+", choices=list(TITLES), default=list(TITLES))
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--format", choices=get_args(Format), default="markdown")
    options = parser.parse_args()
    measured = []
    for name in options.models:
        start = time.perf_counter()
        measured.append(measure(name, options))
        took = time.perf_counter() - start
        print(f"{TITLES[name]} took {took:.0f} s.\n{measured[-1][1]}\n", file=sys.stderr)
    print(table(measured, options.steps).render(options.format))


if __name__ == "__main__":
    main()
