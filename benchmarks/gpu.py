"""Checks the GPU engine against the CPU, bit for bit, then times it beside SpikingJelly.

pip install --no-deps -r benchmarks/requirements-peers.txt
python -m benchmarks.gpu [--quick]
"""

import argparse
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context

import numpy as np
import torch

import neurodeploy as nd
from neurodeploy.results.tables import Column, Table
from neurodeploy_sim.engines import gpu
from tests.networks import (
    assert_matches_reference,
    assert_same_run,
    random_framed_network,
    random_inputs,
    random_network,
)

from . import gpu_peer
from .models import imagenet, resnet18
from .peers import spikingjelly_steps
from .speed_tools import agreement_with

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


@cache
def images(count):
    return imagenet("test")[0][:count].copy()


def check_random_networks(seeds):
    for seed in range(seeds):
        framed = random_framed_network(seed, weighted=None)
        for small in (framed, *(random_network(seed, **options) for options in KINDS)):
            assert_matches_reference(gpu.start_engine(small), small, random_inputs(small))
    print(f"Every spike of {seeds * (len(KINDS) + 1)} random networks is the reference's.")


def convert(**settings):
    """ResNet-18, converted on the GPU and checked against the CPU engine."""
    start = time.perf_counter()
    network = nd.convert(resnet18(), imagenet("calibration")[0], device="cuda", **settings)
    seconds, inputs = time.perf_counter() - start, images(max(BATCHES))
    trains = (nd.simulate(network, inputs[:2], each, record="spikes") for each in ("cuda", "cpu"))
    assert_same_run(*trains)
    cpu = nd.simulate(network, inputs, "cpu")
    for size in BATCHES:
        for _ in range(4):  # The later calls replay a CUDA graph.
            run = nd.simulate(network, inputs[:size], "cuda")
            for name in ("output", "events", "fired"):
                np.testing.assert_array_equal(getattr(run, name), getattr(cpu, name)[:size])
    agreement = agreement_with(resnet18(), network, images(None))
    print(f"{settings}: converted in {seconds:.0f} s, agrees on {agreement:.2%}, as on the CPU.")
    return network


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


def _compile_peer(mode, size):
    """Fills torch's cache. Tuning on a busy GPU would slow the peer, so none of that is kept."""
    with torch._inductor.config.patch(autotune_local_cache=False):
        _peer(mode, size)


def compare(title, network, modes, rounds, seconds):
    simulate = partial(nd.simulate, network, backend="cuda")
    ours = [milliseconds(simulate, images(size), seconds) for size in BATCHES]
    theirs = {
        f"SpikingJelly, {mode[0]}{', compiled' * mode[1]}": [
            milliseconds(partial(_peer(mode, size), rounds=rounds), images(size), seconds)
            for size in BATCHES
        ]
        for mode in modes
    }
    gains = np.min(list(theirs.values()), axis=0) / ours
    times = {"NeuroDeploy": ours, **theirs, "Speed-up over the fastest": gains}
    columns = [Column("Milliseconds a batch"), *(Column(f"Batch {n}", ".2f") for n in BATCHES)]
    rows = [(name, *each) for name, each in times.items()]
    print(f"\n{Table(title, columns, rows).render('markdown')}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="fewer checks, no torch.compile")
    arguments = parser.parse_args()
    if not gpu.available():
        parser.exit(1, f"The GPU engine cannot run here: {gpu.obstacle()}.\n")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n")
    modes = [mode for mode in gpu_peer.MODES if not (mode[1] and arguments.quick)]
    # Compiling one mode can take minutes, so they all compile side by side.
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        compiling = [pool.submit(_compile_peer, x, size) for x in modes if x[1] for size in BATCHES]
        check_random_networks(1 if arguments.quick else 3)
        rated = convert(steps=STEPS, **{"method": "quick"} if arguments.quick else {})
        weighted = convert(spikes="weighted")
        data, most = (imagenet("calibration")[0], images(None)), STEPS if arguments.quick else 1024
        steps, agreement = spikingjelly_steps(resnet18(), *data, "cuda", most)
        print(f"SpikingJelly's own conversion agrees on {agreement:.2%} after {steps} steps.")
        for each in compiling:
            each.result()
    rounds, seconds = max(steps // STEPS, 1), 0.1 if arguments.quick else 0.4
    compare(f"Both at {STEPS} steps", rated, modes, 1, seconds)
    compare(f"Weighted spikes against {rounds * STEPS} steps", weighted, modes, rounds, seconds)


if __name__ == "__main__":
    main()
