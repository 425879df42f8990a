"""What `optimise` and the defaults give on trained networks: agreement, energy and latency.

    python -m benchmarks.efficiency [--defaults] [--cache FOLDER] [ROW ...]

Each row is converted in a process of its own, on the calibration set without labels, and then
measured on the test set. With --cache, networks and results are kept, and not made again.
"""

import argparse
import resource
import time

import neurodeploy as nd
from neurodeploy import detection
from neurodeploy.results.tables import Column, Table
from neurodeploy_exporters.lava import needs_microcode

from . import mobile_nets, models, transformer_nets
from .rows import kept, parsed

ROWS = {
    "resnet20": {"agreement": 0.99},
    "resnet20-96": {"agreement": 0.96},
    "resnet18": {"agreement": 0.97},
    "mobilenet_v2": {"agreement": 0.97},
    "efficientnet_b0": {"agreement": 0.96},
    "mobilenet_v3_small": {"agreement": 0.95},
    "deit_tiny": {"agreement": 0.97},
    "convnext_atto": {"agreement": 0.96},
    "yolo_fastest": {"agreement": 0.92},
    "yolo_fastest-loihi": {"agreement": 0.92, "cost": "loihi"},
    "yolo_lite": {"agreement": 0.92},
}
DETECTORS = {
    "yolo_fastest": ("yolo-fastest-1.1-xl.cfg", 320, "yolo_fastest/coco.names"),
    "yolo_lite": ("tiny-yolov2-trial3-noBatch.cfg", 224, "darknet_cfg/voc.names"),
}
PRICED_IMAGES = 100


def task(name):
    """The model, its calibration images and its test images."""
    if name in DETECTORS:
        file, side, _ = DETECTORS[name]
        sets = (nd.open_data(models.DATA / x, (3, side, side)) for x in ("coco128_val", "voc100"))
        return models.DATA / name / file, *sets
    images = models.cifar10 if name == "resnet20" else models.imagenet
    model = next(
        getattr(x, name) for x in (models, mobile_nets, transformer_nets) if hasattr(x, name)
    )()
    return model, images("calibration")[0], images("test")[0]


def measure(row, path, defaults):
    name = row.partition("-")[0]
    model, calibration, test = task(name)
    start = time.process_time()
    snn = (
        nd.convert(model, calibration) if defaults else nd.optimise(model, calibration, **ROWS[row])
    )
    seconds = time.process_time() - start
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    nd.save(snn, path, overwrite=True)
    if name in DETECTORS:
        (found,) = detection.evaluate(
            model, snn, test, None, models.DATA / DETECTORS[name][2]
        ).sweep
        shares = found.boxes_found, found.kept
    else:
        shares = nd.parity(model, snn, test).agreement, None
        test = test[:PRICED_IMAGES]
    priced = nd.energy(snn, test, model).estimates
    plain, memory, loihi = (priced[each] for each in ("45nm-fp32", "45nm-memory", "loihi"))
    joules = plain.snn, plain.synaptic, plain.ann_dense, memory.snn, memory.ann_dense
    code = snn.metadata["conversion"]["spikes"]
    size = snn.latency_steps, f"{len(needs_microcode(snn))} of {len(snn.layers)}"
    return [code, *shares, *joules, loihi.snn, loihi.pipelined, *size, seconds, gigabytes]


def result(row, cache, defaults):
    path = cache / f"{row}{'-default' * defaults}.json"
    figures = kept(path, measure, row, path.with_suffix(".nir"), defaults)
    return [row, None if defaults else ROWS[row]["agreement"], *figures]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--defaults", action="store_true", help="`convert`, with nothing stated")
    with parsed(parser, ROWS) as options:
        chosen = options.rows or [row for row in ROWS if not (options.defaults and "-" in row)]
        rows = [result(row, options.cache, options.defaults) for row in chosen]
    columns = [Column("Network"), Column("Asked", ".0%"), Column("Spikes")]
    columns += [Column("Agreement", ".2%"), Column("mAP kept", ".1%")]
    energies = "45nm-fp32", "Synapses alone", "ANN", "45nm-memory", "Its ANN", "loihi", "Pipelined"
    columns += [Column(title, "J") for title in energies]
    columns += [Column("Latency steps", ","), Column("Microcode layers")]
    columns += [Column("CPU s", ".0f"), Column("GB", ".1f")]
    print(Table("An image's cost", columns, rows).without_empty_columns().render("markdown"))


if __name__ == "__main__":
    main()
