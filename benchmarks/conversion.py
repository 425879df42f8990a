"""Top-1 agreement with the ANN, for each setting, beside SpikingJelly's best recipe.

    python -m benchmarks.conversion [--quick] [--cache FOLDER] [ROW ...]

Each row is converted in a process of its own, on the calibration set alone, and then evaluated on
the test set. With --cache, networks (ROW.nir) and results (ROW.json) are kept, and not made again.
"""

import argparse
import resource
import time

import numpy as np

import neurodeploy as nd
from neurodeploy.ann.source import open_model
from neurodeploy.cost.prices import load_cost_model
from neurodeploy.results.tables import Column, Table

from . import models
from .rows import kept, parsed

COST = "45nm-fp32"
PEER = "SpikingJelly"

ROWS = {
    "resnet20-16": {"steps": 16},
    "resnet20-32": {"steps": 32},
    "resnet20-frugal": {"steps": 11, "schedule": "phased", "sparsity": 0.35},
    "resnet20-graded": {"steps": 8, "spikes": "graded"},
    "resnet20-quick": {"steps": 32, "method": "quick"},
    "resnet20-channel": {"steps": 32, "method": "channel-percentile"},
    "resnet20-layer": {"steps": 32, "method": "layer-percentile"},
    "resnet20-peer-16": {"steps": 16, "method": PEER},
    "resnet20-peer-32": {"steps": 32, "method": PEER},
    "resnet18-32": {"steps": 32},
    "resnet18-signed": {"steps": 32, "spikes": "signed"},
    "resnet18-peer-32": {"steps": 32, "method": PEER},
    "mnist-zero": {"steps": 128, "reset": "zero"},
    "mnist-lif": {"steps": 128, "neuron": nd.LIF(tau=10, dt=1)},
}


def task(name):
    """The model, its calibration images and its test images."""
    if name == "mnist":
        model = models.DATA / "onnx_models" / "mnist-8.onnx"
        return model, models.mnist("train")[0], models.mnist("test")[0]
    images = models.cifar10 if name == "resnet20" else models.imagenet
    return getattr(models, name)(), images("calibration")[0], images("test")[0]


def measure(row, cache, quick):
    settings = ROWS[row]
    model, calibration, test = task(row.partition("-")[0])
    if quick:
        calibration, test = calibration[:32], test[:16]
        settings = {"method": "quick"} | settings
    start, peer = time.process_time(), settings.get("method") == PEER
    if peer:
        from .peers import spikingjelly_convert, spikingjelly_run

        snn = spikingjelly_convert(model, calibration)
    else:
        snn = nd.convert(model, calibration, device="cpu", **settings)
    seconds = time.process_time() - start
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    source = open_model(model, (test[:2],))
    if peer:
        outputs, accumulates = spikingjelly_run(snn, calibration, test, settings["steps"])
        macs = next(node.op.macs for node in source.graph.nodes if hasattr(node.op, "macs"))
        events = {"accumulate": float(accumulates.mean()), "mac": macs}
        joules = None, load_cost_model(COST).joules(events)
    else:
        nd.save(snn, cache / f"{row}.nir", overwrite=True)
        outputs = nd.simulate(snn, test).output
        priced = nd.energy(snn, test[:100], cost_models=[COST]).estimates[COST]
        joules = priced.snn, priced.synaptic
    wanted = np.concatenate(
        [source.run((test[at : at + 16],))[0] for at in range(0, len(test), 16)]
    )
    agreement = float(np.mean(outputs.argmax(axis=1) == wanted.argmax(axis=1)))
    return [agreement, *joules, None if peer else snn.latency_steps, seconds, gigabytes]


def result(row, cache, quick):
    path = cache / f"{row}{'-short' * quick}.json"
    setting = ", ".join(f"{name}={value}" for name, value in ROWS[row].items())
    return [row.partition("-")[0], setting, *kept(path, measure, row, cache, quick)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="a few images, and little tuning")
    with parsed(parser, ROWS) as options:
        rows = [result(row, options.cache, options.quick) for row in options.rows or ROWS]
    columns = [Column("Network"), Column("Setting"), Column("Agreement", ".2%")]
    columns += [
        Column("Energy an image", "J"),
        Column("Synapses alone", "J"),
        Column("Latency (steps)", "d"),
    ]
    columns += [Column("Conversion (CPU s)", ".0f"), Column("Peak memory (GB)", ".1f")]
    print(Table("Top-1 agreement with the ANN", columns, rows).render("markdown"))


if __name__ == "__main__":
    main()
