"""What `stock=True` keeps of four networks, what that costs, and their spikes in Lava.

    python -m benchmarks.stock [--lava] [--size PIXELS] [--cache FOLDER] [NETWORK ...]

With --lava, the first test image also runs in Lava's runtime. That takes minutes and gigabytes,
unless --size makes the images smaller.
"""

import argparse
from math import prod

import torch
from torch.nn.functional import adaptive_avg_pool2d

import neurodeploy as nd
from benchmarks import detection as yolo
from benchmarks import mobile_nets, models, stock_pieces
from benchmarks.rows import parsed
from neurodeploy import detection
from neurodeploy.ann import darknet
from neurodeploy.deployment import check_in_lava
from neurodeploy.results.tables import Column, Table
from neurodeploy_exporters.lava import needs_microcode

NETWORKS = ("mnist-8", "resnet18", "mobilenet_v2", "yolo")
PRICED = 16


def task(name, size):
    """The model, its calibration images and its test images."""
    if name == "yolo":
        size = size or yolo.SIZE
        images = (nd.open_data(x, (3, size, size)) for x in (yolo.CALIBRATION, yolo.TEST))
        return darknet.load(yolo.CFG, size=size), *images
    if name == "mnist-8":
        model = models.DATA / "onnx_models" / "mnist-8.onnx"
        return model, models.mnist("train")[0][:2048], models.mnist("test")[0]
    images = (torch.from_numpy(models.imagenet(x)[0]) for x in ("calibration", "test"))
    model = models.resnet18() if name == "resnet18" else mobile_nets.mobilenet_v2()
    return model, *((adaptive_avg_pool2d(x, size) if size else x).numpy() for x in images)


def measure(name, cache, lava, size):
    model, calibration, test = task(name, size)
    if not (path := cache / f"{name}-stock{size or ''}.nir").exists():
        code = {"spikes": "one-message"} if size else {}
        nd.save(nd.convert(model, calibration, stock=True, device="cpu", **code), path)
    snn = nd.load(path)
    assert not needs_microcode(snn)
    if name == "yolo":
        names, few = yolo.CFG.with_name("coco.names"), test.head[0][:PRICED]
        kept = detection.evaluate(model, snn, test, None, names).sweep[-1].kept
    else:
        kept, few = nd.parity(model, snn, test).agreement, test[:PRICED]
    energy = nd.energy(snn, few, model).estimates["45nm-fp32"]
    neurons = sum(prod(layer.shape) for layer in snn.layers)
    row = [name, "graded" if snn.is_framed else "binary", kept, len(snn.layers), neurons]
    row += [snn.latency_steps, energy.snn, energy.ann_dense]
    check = stock_pieces.check if snn.is_framed else lambda snn, x: check_in_lava(snn, (x,))
    return [*row, str(check(snn, few[:1])) if lava else ""]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--lava", action="store_true", help="compare every spike with Lava's")
    parser.add_argument("--size", type=int, help="the images' side; the spikes are then graded")
    with parsed(parser, NETWORKS) as options:
        how = options.cache, options.lava, options.size
        rows = [measure(name, *how) for name in options.rows or NETWORKS]
    columns = [Column("Network"), Column("Spikes"), Column("Agreement, or mAP kept", ".2%")]
    columns += [Column(name, ",") for name in ("Layers", "Neurons", "Latency (steps)")]
    columns += [Column("Energy", "J"), Column("Dense ANN", "J"), Column("Lava")]
    print(Table("On stock neurons", columns, rows).render("markdown"))


if __name__ == "__main__":
    main()
