"""What lies outside the graph: the host's part, users' names, and the integers' formats."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.formats import Formats, Schedule
from neurodeploy_sim.core.graph import HOST_OPERATIONS, Graph, Node
from neurodeploy_sim.core.layers import Input
from neurodeploy_sim.core.records import from_record, to_record
from neurodeploy_sim.core.window import Shape, Window

NAMESPACE = "neurodeploy"
FORMAT_VERSION = 2

INLINE_VALUES = 4096
"""Smaller arrays stay in the JSON, because an HDF5 dataset costs a few kilobytes."""


@dataclass(frozen=True)
class Layout:
    """How an array is held, where the graph repeats its values for every neuron as floats."""

    dtype: str
    shape: tuple[int, ...]

    @classmethod
    def of(cls, array: np.ndarray) -> "Layout":
        return cls(array.dtype.name, array.shape)

    def restore(self, repeated: np.ndarray) -> np.ndarray:
        corner = tuple(slice(size) for size in self.shape)
        return repeated[corner].astype(self.dtype)


@dataclass(frozen=True, eq=False)
class LayerEntry:
    """`node` takes the layer's input, and `spikes` gives its output."""

    name: str
    shape: Shape
    node: str
    spikes: str
    scale: np.ndarray
    centre: np.ndarray
    bias: Layout
    initial: Layout | None
    tensor: str | None = None
    channels: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Manifest:
    """`inputs`, `exponents` and `windows` go by node.

    A node's weights are 8-bit mantissas times 2 ** exponent. `windows` lists those that the graph
    holds in an equivalent form, mostly because NIR pads both sides alike.
    """

    inputs: dict[str, Input]
    layers: tuple[LayerEntry, ...]
    exponents: dict[str, int]
    windows: dict[str, Window]
    tail: Graph
    steps: int
    max_steps: int
    schedule: Schedule | Literal["framed"]
    readout: tuple[int, ...]
    formats: Formats = field(default_factory=Formats)


TYPES = (Manifest, LayerEntry, Layout, Formats, Input, Window, Graph, Node, *HOST_OPERATIONS)


def pack(manifest: Manifest, metadata: dict[str, Any]) -> dict[str, Any]:
    """The graph's metadata."""
    _check_host(manifest)
    arrays: dict[str, np.ndarray] = {}
    record = to_record(manifest, arrays, INLINE_VALUES)
    try:
        settings = json.dumps(metadata)
    except (TypeError, ValueError) as error:
        raise NeuroDeployError(f"The network's metadata must be plain JSON: {error}.") from None
    text = json.dumps(record, separators=(",", ":"))
    return {NAMESPACE: {"format": FORMAT_VERSION, "manifest": text, "settings": settings, **arrays}}


def unpack(graph_metadata: dict[str, Any]) -> tuple[Manifest, dict[str, Any]]:
    stored = graph_metadata[NAMESPACE]
    if int(stored["format"]) > FORMAT_VERSION:
        raise NeuroDeployError(
            f"it has format {stored['format']}, and this NeuroDeploy reads up to format "
            f"{FORMAT_VERSION}. Upgrade NeuroDeploy."
        )
    manifest = from_record(json.loads(stored["manifest"]), stored, TYPES)
    _check_host(manifest)
    return manifest, dict(json.loads(stored["settings"]))


def _check_host(manifest: Manifest) -> None:
    for graph in (manifest.tail, *(x.front for x in manifest.inputs.values() if x.front)):
        _check_tail(graph)


def _check_tail(tail: Graph) -> None:
    """Run the tail once, so that a bad one fails now and not after a long simulation."""
    values = {name: np.zeros((1, *shape), np.float32) for name, shape in tail.inputs.items()}
    for node in tail.nodes:
        try:
            if not isinstance(node.op, HOST_OPERATIONS):
                raise TypeError(f"{type(node.op).__name__} is not one of its operations")
            with np.errstate(all="ignore"):
                values[node.name] = node.op.apply(np, *(values[name] for name in node.inputs))
            if values[node.name].shape[1:] != tuple(node.shape):
                raise ValueError(f"its shape is not {node.shape}")
        except (LookupError, TypeError, ValueError) as error:
            raise NeuroDeployError(f"the host cannot run '{node.name}' ({error}).") from None
    if not tail.outputs or not set(tail.outputs) <= set(values):
        raise NeuroDeployError("the host's tail does not compute the outputs that it names.")
