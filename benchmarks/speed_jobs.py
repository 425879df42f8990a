"""How long whole jobs take: converting, comparing with the model, and deploying.

    python -m benchmarks.speed_jobs [--cache FOLDER] [ROW ...]

Each row runs in a process of its own. Set OMP_NUM_THREADS=1 for one thread. Run it twice after an
installation, since the first run also compiles the engine's kernels.
"""

import argparse
import os
import resource
import time
from functools import partial

import numpy as np
import torch

import neurodeploy as nd
from neurodeploy.results.tables import Column, Table

from . import mobile_nets, models
from .efficiency import task
from .rows import kept, parsed

COMPARED_IMAGES = 80


def timed(work):
    """Its result, the CPU seconds of this process and those that it started, and the seconds."""
    cpu, start = sum(os.times()[:4]), time.perf_counter()
    result = work()
    return result, sum(os.times()[:4]) - cpu, time.perf_counter() - start


def convert(name, folder, **settings):
    model, calibration, test = task(name)
    snn, *seconds = timed(lambda: nd.convert(model, calibration, **settings))
    nd.save(snn, folder / f"{name}.nir", overwrite=True)
    record = snn.metadata["conversion"]
    note = f"spikes={record['spikes']}, held-out error {record['held_out']['error']:.3f}"
    if name == "resnet20":
        note += f", test agreement {nd.parity(model, snn, test).agreement:.2%}"
    return [*seconds, note]


def compare(analysis, folder):
    model, calibration, test = task("yolo_lite")
    snn = nd.convert(model, calibration.head[0][:16], method="channel-percentile")
    images = np.concatenate(list(test))[:COMPARED_IMAGES]
    jobs = partial(nd.simulate, snn, threads=1), partial(analysis, model, snn, threads=1)
    for job in jobs:
        job(images[:2])
    (_, once, _), (_, *seconds) = (timed(partial(job, images)) for job in jobs)
    return [*seconds, f"{seconds[0] / once:.1f} times one simulation, of {once:.1f} s"]


def deploy(folder):
    file, images = folder / "mobilenet_v2.onnx", models.DATA / "imagenet_sample"
    free = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}, "dynamo": False}
    torch.onnx.export(mobile_nets.mobilenet_v2(), (torch.zeros(1, 3, 224, 224),), file, **free)
    steps = nd.Preprocessing(mean=models.MEAN, std=models.STD, crop=0.875)
    sets = [nd.open_data(images / x, (3, 224, 224), steps) for x in ("calibration", "test")]
    found, *seconds = timed(lambda: nd.deploy(file, *sets, folder / "deployed", overwrite=True))
    return [*seconds, f"agreement {found.parity.agreement:.2%}, Lava: {found.lava}"]


ROWS = {
    "convert-resnet20": partial(convert, "resnet20"),
    "convert-resnet18": partial(convert, "resnet18"),
    "convert-efficientnet_b0": partial(convert, "efficientnet_b0"),
    "convert-yolo_fastest-weighted": partial(convert, "yolo_fastest", spikes="weighted"),
    "parity-yolo_lite": partial(compare, nd.parity),
    "diagnose-yolo_lite": partial(compare, nd.diagnose),
    "deploy-mobilenet_v2": deploy,
}


def measure(row, folder):
    *seconds, note = ROWS[row](folder)
    return [*seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6, note]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    with parsed(parser, ROWS) as options:
        folder = options.cache
        rows = [[x, *kept(folder / f"{x}.json", measure, x, folder)] for x in options.rows or ROWS]
    columns = [Column("Job"), Column("CPU seconds", ".1f"), Column("Seconds", ".1f")]
    columns += [Column("Peak GB", ".1f"), Column("Result")]
    print(Table("Whole jobs", columns, rows).render("markdown"))


if __name__ == "__main__":
    main()
