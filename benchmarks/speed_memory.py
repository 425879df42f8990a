"""Prints the peak resident megabytes of one simulation, as Linux counts them.

python -m benchmarks.speed_memory {neurodeploy,spikingjelly} FILE IMAGES STEPS BATCHES THREADS
"""

import re
import sys
from pathlib import Path

import numpy as np

import neurodeploy as nd


def main(simulator, file, images, steps, batches, threads):
    network, images = nd.load(file), np.load(images)
    if simulator == "spikingjelly":
        import torch

        from .speed_twin import SpikingJelly, Twin

        torch.set_num_threads(int(threads))
        Twin(network, SpikingJelly).simulate(images)  # Eager and single-step: its leanest mode.
    else:
        inputs = (images for _ in range(int(batches)))
        nd.simulate(network, inputs, "cpu", int(threads), int(steps))
    print(int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024)


if __name__ == "__main__":
    main(*sys.argv[1:])
