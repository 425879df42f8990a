"""The operations of a source model beyond those that the host can run. They need torch.

Convolutions and pools take (channels, height, width). A dense layer is a 1 x 1 convolution, and
a bias, a BatchNorm or a pool's divisor is an `Affine` of its own.
"""

from dataclasses import dataclass
from math import inf
from types import ModuleType

import numpy as np
import torch
import torch.nn.functional as F

from neurodeploy_sim.core.graph import Function, Graph, Node, Reshape, Softmax
from neurodeploy_sim.core.window import Window


def _pad(x: torch.Tensor, window: Window, fill: float = 0) -> torch.Tensor:
    top, bottom, left, right = window.padding
    return F.pad(x, (left, right, top, bottom), value=fill) if any(window.padding) else x


def convolve(x: torch.Tensor, weight: torch.Tensor, window: Window, groups: int) -> torch.Tensor:
    top, bottom, left, right = window.padding
    if (top, left) != (bottom, right):
        x, top, left = _pad(x, window), 0, 0
    return F.conv2d(x, weight, None, window.stride, (top, left), window.dilation, groups)


@dataclass(frozen=True, eq=False)
class Convolution:
    """Float32 weights of shape (outputs, inputs / groups, height, width).

    `macs` is the dense count for one sample, as the source model defines the layer: a transposed
    convolution is not charged for the zeros that are put between its inputs.
    """

    weight: np.ndarray
    window: Window
    groups: int
    macs: int

    def apply(self, xp: ModuleType, x: torch.Tensor) -> torch.Tensor:
        return convolve(x, torch.from_numpy(self.weight).to(x), self.window, self.groups)


@dataclass(frozen=True)
class SumPooling:
    """The sum over each window, which is never dilated."""

    window: Window

    def apply(self, xp: ModuleType, x: torch.Tensor) -> torch.Tensor:
        window = self.window
        return F.avg_pool2d(_pad(x, window), window.kernel, window.stride, divisor_override=1)


@dataclass(frozen=True)
class MaxPooling:
    """The maximum over each window. Padding never wins."""

    window: Window

    def apply(self, xp: ModuleType, x: torch.Tensor) -> torch.Tensor:
        window = self.window
        return F.max_pool2d(_pad(x, window, -inf), window.kernel, window.stride, 0, window.dilation)


@dataclass(frozen=True)
class Normalisation:
    """Along the last axis: less the mean if `centred`, and over the root of the mean square."""

    centred: bool
    epsilon: float

    axis = -1

    def apply(self, xp: ModuleType, x: torch.Tensor) -> torch.Tensor:
        return (F.layer_norm if self.centred else F.rms_norm)(x, x.shape[-1:], eps=self.epsilon)


@dataclass(frozen=True)
class MatrixMultiply:
    """Of two stacks of matrices, (pairs, rows, inner) and (pairs, inner, columns)."""

    macs: int

    def apply(self, xp: ModuleType, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return a @ b


@dataclass(frozen=True)
class Unsupported:
    """Stands where a reader met something it cannot express, so that all of them get listed."""

    reason: str


def rounds(node: Node) -> bool:
    return isinstance(node.op, Function) and node.op.name in ("floor", "round")


def has_pole(op: object) -> bool:
    """Whether it is a division, a root or a logarithm."""
    if isinstance(op, Function) and op.name == "power":
        return bool((op.parameters[0] < 0).any() or (op.parameters[0] % 1).any())
    return isinstance(op, Function) and op.name == "log"


@dataclass(frozen=True)
class Keep(Reshape):
    """Hands its input on to the graph's input `past`, `delay` frames later. That starts at zero."""

    past: str
    delay: int


def keeps(graph: Graph) -> dict[str, Node]:
    """For each input of a frame's graph that comes from an earlier frame, the node that kept it."""
    found = {node.op.past: node for node in graph.nodes if isinstance(node.op, Keep)}
    return {name: found[name] for name in graph.inputs if name in found}


def must_spike(graph: Graph) -> set[str]:
    """The nodes that the host cannot run, such as weights, and all that precedes them."""
    heavy = Convolution, SumPooling, MaxPooling, Keep, Normalisation, MatrixMultiply
    anchors = {node.name for node in graph.nodes if isinstance(node.op, heavy)}
    return {node.name for node in graph.upstream(anchors)}


def needs_frames(graph: Graph) -> list[str]:
    """The spiking norms, softmaxes and matrix products. They wait for all of their input."""
    spiking, kinds = must_spike(graph), (Normalisation, Softmax, MatrixMultiply)
    return [x.name for x in graph.nodes if x.name in spiking and isinstance(x.op, kinds)]
