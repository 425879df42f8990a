"""YOLO-Fastest-XL as a sigma-delta network, on a fixed camera and from a car.

    python -m benchmarks.streams [--tolerance 0.1 0.3] [--cache FOLDER] [--stills] [PART ...]

Each clip's network is calibrated on a stretch of that clip or, with --stills, on coco128_val. The
whole clip then streams through it, and the frames outside that stretch are scored against the ANN.
Times are this thread's, with the ANN and the networks taking turns frame by frame.
The parts are "fixed", "car", and "drift", which follows ResNet-20's error along the fixed camera.
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import torch

import neurodeploy as nd
from benchmarks.detection import CALIBRATION, CFG
from benchmarks.models import DATA, MEAN, STD, resnet20
from neurodeploy.analysis.ann_runtimes import _as_onnx, _in_onnxruntime
from neurodeploy.analysis.energy import ann_joules
from neurodeploy.ann.source import open_model
from neurodeploy.cost.ann_counts import MacCounter
from neurodeploy.cost.prices import load_cost_model
from neurodeploy.cost.snn_counts import joules_of_each
from neurodeploy.data.chunks import Chunk
from neurodeploy.tasks.choice import task_for
from neurodeploy.tasks.detection.boxes import count_shared

CLIPS = {
    "fixed": (DATA / "video" / "one-by-one-person-detection.mp4", range(600, 900)),
    "car": (DATA / "video" / "solidWhiteRight.mp4", range(72)),
}
"""Each clip, and the frames that calibrate."""
PARTS = (*CLIPS, "drift")
STILLS = 64


def frames_of(path, shape):
    return (frame for batch in nd.open_data(path, shape) for frame in batch)


def in_onnxruntime(model):
    """A function of one frame, on one thread."""
    example = (np.zeros((1, *model.input_shapes[0]), np.float32),)
    session = _in_onnxruntime(_as_onnx(model.native, example), "CPU", 1)
    return lambda frame: session((frame[None],))


def network(model, clip, cache, tolerance=None, stills=False):
    file = cache / f"{'stills' if stills else clip}-{tolerance or 'default'}.nir"
    if not file.exists():
        (path, seen), (shape,) = CLIPS[clip], model.input_shapes
        if stills:
            data = nd.open_data(CALIBRATION, shape, limit=STILLS)
        else:
            frames = zip(range(seen.stop), frames_of(path, shape), strict=False)
            data = np.stack([frame for number, frame in frames if number in seen])[None]
        start = time.process_time()
        nd.save(nd.convert(model, data, spikes="sigma-delta", tolerance=tolerance), file)
        print(f"{file.stem}: converted in {time.process_time() - start:.0f} s", flush=True)
    return nd.load(file)


def timed(call, *arguments):
    start = time.thread_time()
    return call(*arguments), time.thread_time() - start


def measure(model, clip, options):
    (path, seen), (shape,), task = CLIPS[clip], model.input_shapes, task_for(model)
    networks = {
        x: network(model, clip, options.cache, x, options.stills) for x in options.tolerance
    }
    streams = {each: nd.stream(snn, threads=1) for each, snn in networks.items()}
    ann = in_onnxruntime(model)
    rows, memory, before, steady = {each: [] for each in networks}, [], None, []
    for number, frame in enumerate(frames_of(path, shape)):
        outputs, ann_seconds = timed(ann, frame)
        (wanted,) = task.boxes(outputs)
        steady += [(count_shared(wanted, before), len(wanted))] if number else []
        before = wanted
        for tolerance, running in streams.items():
            run, seconds = timed(running.step, frame)
            (found,) = task.boxes(run.outputs)
            (joules,) = joules_of_each(running.network, Chunk((frame[None],), None, 0, 1), run)
            boxes = len(wanted), count_shared(wanted, found), len(found)
            rows[tolerance].append((*boxes, run.events.sum(), joules, seconds, ann_seconds))
        memory.append(psutil.Process().memory_info().rss >> 20)

    layers = MacCounter(model.graph).layers()
    macs = sum(each.dense_macs for each in layers)
    dense = ann_joules(load_cost_model("45nm-fp32"), layers, dense=True)
    numbers = np.arange(1, len(memory))
    parts = {"unseen frames": numbers[~np.isin(numbers, seen)], "first frame": [0]}
    parts |= {"first 100": numbers[:100], "last 100": numbers[-100:]} if clip == "fixed" else {}
    print(f"\n{clip}: the ANN has {macs:,} MACs and takes {dense * 1e6:.0f} uJ. ", end="")
    print(f"{np.divide(*np.sum(steady, 0)):.1%} of its boxes are in its frame before.")
    print(f"Memory: {max(memory[:100])} MiB at first, and {max(memory[-100:])} at last.")
    print("| Tolerance | Frames | Boxes | Found | Extra | Fewer events | Energy | Time | ANN's |")
    for tolerance, running in streams.items():
        table = np.array(rows[tolerance])
        tolerance = running.network.metadata["conversion"]["tolerance"]
        for name, chosen in parts.items():
            wanted, shared, found, events, joules, ours, theirs = table[chosen].mean(0)
            print(
                f"| {tolerance} | {name} | {wanted * len(chosen):.0f} | {shared / wanted:.1%} "
                f"| {(found - shared) / wanted:.1%} | {macs / events:.1f}x "
                f"| {joules * 1e6:.0f} uJ, {joules / dense:.3f} "
                f"| {ours * 1e3:.1f} ms | {theirs * 1e3:.1f} ms |"
            )
        again, seconds = timed(running.step, frame)
        print(f"| {tolerance} | unchanged | {again.events.sum()} events, {seconds * 1e3:.1f} ms |")


def drift():
    """ResNet-20 on the fixed camera, with our neurons and with Lava's."""
    (path, seen), model = CLIPS["fixed"], resnet20()
    data = nd.open_data(path, (3, 32, 32), nd.Preprocessing(mean=MEAN, std=STD))
    clip = np.concatenate(list(data))[None]
    print("\n| stock | Error: frames 1 to 20 | 1 to 100 | 101 to 200 | last 100 | Fewer events |")
    source = open_model(model, clip[0])
    (wanted,), layers = source.run((clip[0],)), MacCounter(source.graph).layers()
    for stock in (None, True):
        snn = nd.convert(source, clip[:, seen], spikes="sigma-delta", stock=stock)
        run = nd.simulate(snn, clip, threads=1)
        errors = np.square(run.output[0] - wanted).mean(1) / wanted.var(0).mean()
        parts = errors[1:21], errors[1:101], errors[101:201], errors[-100:]
        figures = " | ".join(f"{np.sqrt(each.mean()):.2f}" for each in parts)
        fewer = sum(each.dense_macs for each in layers) / run.macs[0, 1:].mean()
        print(f"| {stock} | {figures} | {fewer:.1f}x |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--tolerance", type=float, nargs="+", default=[None])
    parser.add_argument("--cache", type=Path, help="Keep the converted networks here.")
    parser.add_argument("--stills", action="store_true", help="Calibrate on photographs.")
    options = parser.parse_args()
    torch.set_num_threads(1)
    with TemporaryDirectory() as scratch:
        options.cache = options.cache or Path(scratch)
        for part in options.parts or PARTS:
            drift() if part == "drift" else measure(open_model(CFG), part, options)


if __name__ == "__main__":
    main()
