"""The network as JSON, with its arrays in an .npz file. Neither can hold code."""

import json
from pathlib import Path

import numpy as np

from neurodeploy_sim.graph import HOST_OPERATIONS, Graph, Node
from neurodeploy_sim.imported_neurons import IMPORTED_NEURONS
from neurodeploy_sim.network import Input, Layer, Network
from neurodeploy_sim.neurons import Neuron
from neurodeploy_sim.nir_io.records import from_record, to_record
from neurodeploy_sim.synapses import Connection, Conv, Route, SumPool
from neurodeploy_sim.window import Window

BUNDLE = Path(__file__).resolve().parents[1]
STRUCTURE, ARRAYS, RECORDED = "network.json", "weights.npz", "recorded.npz"


def write_network(network: Network, folder: Path) -> None:
    arrays: dict[str, np.ndarray] = {}
    (folder / STRUCTURE).write_text(json.dumps(to_record(network, arrays), indent=1))
    np.savez_compressed(folder / ARRAYS, **arrays)  # type: ignore[arg-type]


def read_network(folder: Path = BUNDLE) -> Network:
    parts = (Network, Input, Layer, Connection, Conv, Route, SumPool, Window, Graph, Node)
    types = (*parts, *HOST_OPERATIONS, *IMPORTED_NEURONS, *_descendants(Neuron))
    with np.load(folder / ARRAYS) as arrays:
        return from_record(json.loads((folder / STRUCTURE).read_text()), arrays, types)


def _descendants(kind: type) -> list[type]:
    children: list[type] = kind.__subclasses__()
    return [each for child in children for each in (child, *_descendants(child))]
