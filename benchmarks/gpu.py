"""Checks the GPU engine against the CPU, bit for bit, then times it beside SpikingJelly.

pip install --no-deps -r benchmarks/requirements-peers.txt
python -m benchmarks.gpu [--quick] [--network resnet18.nir]
"""

import argparse
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache
from multiprocessing import get_context

import numpy as np
import torch

import neurodeploy as nd
from neurodeploy_sim.engines import gpu
from tests.networks import assert_matches_reference, assert_same_run, random_inputs, random_network

from . import gpu_peer
from .models import imagenet, resnet18

STEPS = 32
BATCHES = (1, 64)
KINDS = (
    {},
    {"neurons": ("if", "max"), "steps": 40},
    {"delays": True},
    {"schedule": "phased", "steps": 35},
    {"encoding": "rate"},
    {"encoding": "poisson", "delays": True},
)


def images(count):
    """Noise will do: on a GPU neither simulator's work depends on the data."""
    return np.random.default_rng(0).uniform(-1, 1, (count, 3, 224, 224)).astype(np.float32)


def check(network, seeds):
    for seed in range(seeds):
        for options in KINDS:
            small = random_network(seed, **options)
            assert_matches_reference(gpu.start_engine(small), small, random_inputs(small))
    inputs = images(max(BATCHES))
    trains = (nd.simulate(network, inputs[:2], each, record="spikes") for each in ("cuda", "cpu"))
    assert_same_run(*trains)
    cpu = nd.simulate(network, inputs, "cpu")
    for size in BATCHES:
        for _ in range(4):  # The later calls replay a CUDA graph.
            run = nd.simulate(network, inputs[:size], "cuda")
            for name in ("output", "events", "fired"):
                np.testing.assert_array_equal(getattr(run, name), getattr(cpu, name)[:size])
    print(
        f"Equal to the CPU: every spike of {seeds * len(KINDS)} random networks and of ResNet-18 "
        f"on 2 inputs, and its outputs and counts on {len(inputs)}.\n",
        flush=True,
    )


def milliseconds(function, inputs, seconds):
    """The median time of a call, once compilation and graph capture are behind it."""
    for _ in range(5):
        function(inputs)
    times = []
    while len(times) < 5 or sum(times) < seconds:
        start = time.perf_counter()
        function(inputs)
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


@cache
def _peer(mode, size):
    return gpu_peer.runner(*mode, images(size).shape, STEPS)


def _time_peer(mode, size, seconds):
    return milliseconds(_peer(mode, size), images(size), seconds)


def _row(name, cells):
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def compare(network, peers, seconds):
    """`peers` has a process for each mode and batch size. Only one thing runs at a time."""
    _row(f"ResNet-18, {STEPS} steps, ms a batch", [f"Batch {size}" for size in BATCHES])
    _row("---", ["---"] * len(BATCHES))
    ours = [
        milliseconds(lambda x: nd.simulate(network, x, "cuda", steps=STEPS), images(size), seconds)
        for size in BATCHES
    ]
    _row("NeuroDeploy", [f"{each:.2f}" for each in ours])
    fastest = np.inf
    for mode in dict.fromkeys(mode for mode, _ in peers):
        times = [peers[mode, n].submit(_time_peer, mode, n, seconds).result() for n in BATCHES]
        _row(f"SpikingJelly, {mode[0]}{', compiled' * mode[1]}", [f"{each:.2f}" for each in times])
        fastest = np.minimum(fastest, times)
    _row("Speed-up over the fastest", [f"{each:.2f}x" for each in fastest / ours])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="fewer checks, no torch.compile")
    parser.add_argument("--network", help="a converted ResNet-18; by default one is converted")
    arguments = parser.parse_args()
    if not gpu.available():
        parser.exit(1, f"The GPU engine cannot run here: {gpu.obstacle()}.\n")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n")
    with ExitStack() as stack:
        # Compiling one mode can take minutes, so they all compile side by side.
        peers = {
            (mode, size): stack.enter_context(ProcessPoolExecutor(1, get_context("spawn")))
            for mode in gpu_peer.MODES
            for size in BATCHES
            if not (mode[1] and arguments.quick)
        }
        warming = [process.submit(_time_peer, *key, 0) for key, process in peers.items()]
        if arguments.network:
            network = nd.load(arguments.network)
        else:
            calibration = imagenet("calibration")[0]
            network = nd.convert(resnet18(), calibration, steps=STEPS, method="quick")
        check(network, 1 if arguments.quick else 3)
        for each in warming:
            each.result()
        compare(network, peers, 0.1 if arguments.quick else 0.4)


if __name__ == "__main__":
    main()
