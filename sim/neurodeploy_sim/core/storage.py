"""An exported network as JSON, with its arrays in an .npz file. Neither can hold code."""

import json
from pathlib import Path

import numpy as np

from .formats import Formats
from .graph import HOST_OPERATIONS, Graph, Node
from .layers import Input, Layer
from .network import Network
from .neurons import NEURONS
from .records import from_record, to_record
from .synapses import Connection, Conv, Route, SumPool
from .window import Window

STRUCTURE, ARRAYS, RECORDED = "network.json", "weights.npz", "recorded.npz"


def write_network(network: Network, folder: Path) -> None:
    arrays: dict[str, np.ndarray] = {}
    (folder / STRUCTURE).write_text(json.dumps(to_record(network, arrays), indent=1))
    np.savez_compressed(folder / ARRAYS, **arrays)  # type: ignore[arg-type]


def read_network(folder: Path) -> Network:
    parts = Network, Formats, Input, Layer, Connection, Conv, Route, SumPool, Window, Graph, Node
    with np.load(folder / ARRAYS) as arrays:
        record = json.loads((folder / STRUCTURE).read_text())
        return from_record(record, arrays, (*parts, *HOST_OPERATIONS, *NEURONS.values()))
