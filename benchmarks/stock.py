"""What `stock=True` keeps of four networks, what that costs, and their spikes in Lava.

    python -m benchmarks.stock [--lava] [--cache FOLDER] [NETWORK ...]

With --lava, the first test image also runs in Lava's runtime. That takes minutes and gigabytes.
"""

import argparse
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory

import neurodeploy as nd
from benchmarks import detection as yolo
from benchmarks import models
from neurodeploy import detection
from neurodeploy.ann import darknet
from neurodeploy.deployment import check_in_lava
from neurodeploy.results.tables import Column, Table
from neurodeploy_exporters.lava import needs_microcode

NETWORKS = ("mnist-8", "resnet18", "mobilenet_v2", "yolo")


def task(name):
    """The model, its calibration images and its test images."""
    if name == "yolo":
        images = (nd.open_data(x, (3, yolo.SIZE, yolo.SIZE)) for x in (yolo.CALIBRATION, yolo.TEST))
        return darknet.load(yolo.CFG, size=yolo.SIZE), *images
    if name == "mnist-8":
        model = models.DATA / "onnx_models" / "mnist-8.onnx"
        return model, models.mnist("train")[0][:2048], models.mnist("test")[0]
    from benchmarks import mobile_nets

    model = models.resnet18() if name == "resnet18" else mobile_nets.mobilenet_v2()
    return model, models.imagenet("calibration")[0], models.imagenet("test")[0]


def measure(name, cache, lava):
    model, calibration, test = task(name)
    if not (path := cache / f"{name}-stock.nir").exists():
        nd.save(nd.convert(model, calibration, stock=True, device="cpu"), path)
    snn = nd.load(path)
    assert not needs_microcode(snn)
    if name == "yolo":
        names, first = yolo.CFG.with_name("coco.names"), test.head[0][:1]
        kept = detection.evaluate(model, snn, test, None, names).sweep[-1].kept
    else:
        kept, first = nd.parity(model, snn, test).agreement, test[:1]
    print(nd.energy(snn, test, model).summary().render("markdown"), flush=True)
    neurons = sum(prod(layer.shape) for layer in snn.layers)
    code, check = "graded" if snn.is_framed else "binary", lava and check_in_lava(snn, (first,))
    return [name, code, kept, len(snn.layers), neurons, snn.latency_steps, str(check or "")]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("networks", nargs="*", help=f"any of: {', '.join(NETWORKS)}; default: all")
    parser.add_argument("--lava", action="store_true", help="compare every spike with Lava's")
    parser.add_argument("--cache", type=Path, help="where converted networks are kept")
    options = parser.parse_args()
    if unknown := set(options.networks) - set(NETWORKS):
        parser.error(f"there is no network {unknown.pop()}")
    with TemporaryDirectory() as scratch:
        cache = options.cache or Path(scratch)
        cache.mkdir(parents=True, exist_ok=True)
        rows = [measure(name, cache, options.lava) for name in options.networks or NETWORKS]
    columns = [Column("Network"), Column("Spikes"), Column("Agreement, or mAP kept", ".2%")]
    columns += [Column(name, ",") for name in ("Layers", "Neurons", "Latency (steps)")]
    print(Table("On stock neurons", [*columns, Column("Lava")], rows).render("markdown"))


if __name__ == "__main__":
    main()
