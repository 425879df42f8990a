"""`load()` gives the network as a torch.nn.Module. As a script, this checks it."""

import sys
from pathlib import Path

import numpy as np
import torch
from spiking_module.core import RECORDED, read_network
from spiking_module.module import SpikingNetwork

HERE = Path(__file__).parent


def load(folder: Path = HERE) -> SpikingNetwork:
    """The network in this folder, or in that of another export."""
    return SpikingNetwork(read_network(Path(folder)))


def check() -> None:
    module, recorded = load(), np.load(HERE / RECORDED)
    if not recorded.files:
        sys.exit("There is no recording to check against. Export with inputs.")
    with torch.no_grad():
        found = module(*(recorded[f"input{n}"] for n in range(len(module.network.inputs))))
    # In floating point, the order of a sum can move a spike.
    tolerance = 1e-5 if module.network.is_integer else 0.05
    for index, output in enumerate(found if isinstance(found, tuple) else (found,)):
        wanted = recorded[f"output{index}"]
        if not np.allclose(output.numpy(), wanted, tolerance, tolerance * np.abs(wanted).max()):
            sys.exit(f"Output {index} differs from the recording.")
    print("The outputs match the recording.")


if __name__ == "__main__":
    check()
