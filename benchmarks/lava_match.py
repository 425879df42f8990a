"""Runs NIR files in real Lava and compares every spike with the other engines.

python -m benchmarks.lava_match FILE... [--samples N] [--quick]
"""

import argparse
import time
from pathlib import Path

import numpy as np

from benchmarks.models import cifar10, imagenet, mnist
from neurodeploy_exporters.lava import LavaEngine
from neurodeploy_sim.core.simulation import join_runs, run_batches
from neurodeploy_sim.engines.cpu import CpuEngine
from neurodeploy_sim.engines.reference import ReferenceEngine
from neurodeploy_sim.importers.loading import load

DATA_BY_SHAPE = {(3, 32, 32): cifar10, (3, 224, 224): imagenet, (1, 28, 28): mnist}


def inputs_for(network, samples):
    """Test images where we have some of that shape, and otherwise seeded noise from 0 to 1."""
    shapes = [source.source_shape for source in network.inputs]
    if len(shapes) == 1 and shapes[0] in DATA_BY_SHAPE:
        return np.asarray(DATA_BY_SHAPE[shapes[0]]("test")[0][:samples])
    return tuple(np.random.default_rng(0).random((samples, *each), np.float32) for each in shapes)


def differences(run, other):
    spikes = sum(np.count_nonzero(run.spikes[name] != other.spikes[name]) for name in run.spikes)
    pairs = zip(run.outputs, other.outputs, strict=True)
    return spikes + sum(np.count_nonzero(a != b) for a, b in pairs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--samples", type=int, default=4)
    parser.add_argument("--quick", action="store_true", help="leave out the reference engine")
    options = parser.parse_args()
    others = [CpuEngine] if options.quick else [CpuEngine, ReferenceEngine]
    print("| File | Layers | Steps | Samples | Spikes | Differences | Seconds in Lava |")
    print("|---|---|---|---|---|---|---|")
    failed = False
    for path in options.files:
        network = load(path)
        inputs = inputs_for(network, options.samples)
        lava = LavaEngine(network)
        start = time.perf_counter()
        run = join_runs(run_batches(network, lava, inputs, record="spikes"))
        seconds = time.perf_counter() - start
        lava.close()
        wrong = sum(
            differences(
                run, join_runs(run_batches(network, each(network), inputs, record="spikes"))
            )
            for each in others
        )
        failed |= wrong > 0
        print(
            f"| {path.name} | {len(network.layers)} | {network.steps} | {len(run.fired)} | "
            f"{run.fired.sum():,} | {wrong} | {seconds:.0f} |",
            flush=True,
        )
    raise SystemExit(int(failed))


if __name__ == "__main__":
    main()
