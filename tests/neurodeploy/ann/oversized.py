"""Opens models past each limit, with little memory to spare, and prints what each one raised."""

import json
import os
import resource
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import helper
from torch import nn

from neurodeploy import NeuroDeployError
from neurodeploy.ann.source import open_model
from neurodeploy.cli.building import open_source
from tests.neurodeploy.ann.test_archive import rewrite, save
from tests.neurodeploy.ann.test_darknet import SMALL, with_weights
from tests.neurodeploy.ann.test_onnx import IMAGES, single, write
from tests.zoo import apply

SPARE_BYTES = 400 << 20
BIG = 100_000


def sparse_file(path, size):
    path.touch()
    os.truncate(path, size)
    return path


def torch_models():
    with torch.device("meta"):
        yield "torch weights", nn.Linear(BIG, BIG), IMAGES
    yield "torch input", nn.ReLU(), np.broadcast_to(np.float32(0), (1, 3, BIG, BIG))
    yield "torch tensor upsampled", nn.Upsample(scale_factor=BIG), IMAGES
    yield "torch tensor padded", nn.Conv2d(4, 4, 1, padding=BIG), IMAGES
    yield "torch tensor constant", apply(lambda x: x + torch.ones(BIG, BIG).sum()), IMAGES


def archives(folder):
    model = nn.Sequential(nn.Conv2d(4, 11, 1), nn.ZeroPad2d(13))
    sound = save(folder / "sound.pt2", model, [IMAGES]).read_bytes()
    for name, old, new in [
        ("weights", b'"as_int": 11', b'"as_int": 1000000000'),
        ("input", b'"as_int": 9', b'"as_int": 1000000000'),
        ("tensor", b"[13, 13, 13, 13]", b"[99999, 0, 99999, 0]"),
    ]:
        path = folder / f"{name}.pt2"
        path.write_bytes(sound)
        yield f"pt2 {name}", rewrite(path, lambda _, text, change=(old, new): text.replace(*change))
    yield "pt2 file", sparse_file(folder / "long.pt2", 3 << 30)


def onnx_files(folder):
    path, relu = folder / "model.onnx", [helper.make_node("Relu", ["x"], ["y"])]
    yield "onnx input", write(path, relu, {}, 13, shape=(1, 3, BIG, BIG))
    yield "onnx input batch", write(path, relu, {}, 13, shape=(BIG**2, 3))
    for kind, inputs, attributes in [
        ("Resize", [None, np.float32([1, 1, BIG, BIG])], {}),
        ("Resize", [None, None, [1, 4, BIG, BIG]], {"mode": "linear"}),
        ("Expand", [[1, BIG, BIG, 4, 7, 9]], {}),
        ("Tile", [[1, 1, BIG, BIG]], {}),
        ("Pad", [[0, 0, BIG, BIG] * 2], {}),
        ("ConvTranspose", [np.ones((4, 1, 1, 1), np.float32)], {"strides": [BIG, BIG]}),
    ]:
        yield f"onnx tensor {kind} {len(inputs)}", single(path, 13, kind, *inputs, **attributes)
    filled = [helper.make_node("ConstantOfShape", ["shape"], ["unused"]), *relu]
    write(path, filled, {"shape": [BIG, BIG]}, 13, shape=("n", 4, "h", "w"))
    yield "onnx tensor ConstantOfShape", path, IMAGES
    names = ["x", *map(str, range(30)), "y"]
    chain = [helper.make_node("Relu", [a], [b]) for a, b in pairwise(names)]
    yield "onnx total", write(path, chain, {}, 13, shape=(1, 3, 4096, 4096))
    model = onnx.load(write(path, relu, {"w": np.ones(1, np.float32)}, 13))
    model.graph.initializer[0].dims[0] = BIG**2
    onnx.save(model, path)
    yield "onnx weights", path
    yield "onnx file", sparse_file(path, 3 << 30)


def darknet_files(folder):
    yield "darknet tensor", with_weights(folder, SMALL.format(f"[upsample]\nstride={BIG}"))
    cfg = folder / "net.cfg"
    cfg.write_text("[net]\nwidth=4096\nheight=4096\nchannels=1000\n[avgpool]")
    sparse_file(cfg.with_suffix(".weights"), 20)
    yield "darknet input", cfg
    cfg.write_text(f"[net]\nwidth=1\nheight=1\nchannels=9999\n[conv]\nfilters={BIG}")
    sparse_file(cfg.with_suffix(".weights"), 20 + 4 * 10_000 * BIG)
    yield "darknet weights", cfg


def outcome(attempt, *arguments):
    try:
        attempt(*arguments)
    except NeuroDeployError as error:
        return f"NeuroDeployError: {error}"
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return "opened"


def main(folder):
    ready = [*torch_models(), *archives(folder)]
    taken = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (taken + SPARE_BYTES,) * 2)
    outcomes = {
        name: outcome(open_model, *arguments)
        for cases in (ready, onnx_files(folder), darknet_files(folder))
        for name, *arguments in cases
    }
    outcomes["command input"] = outcome(open_source, folder / "sound.pt2", f"3,{BIG},{BIG}")
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
