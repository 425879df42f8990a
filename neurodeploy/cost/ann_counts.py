"""The multiply-accumulates of a source model's weighted layers and matrix products."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
import torch

from neurodeploy.ann.ops import Convolution, MatrixMultiply, Unsupported
from neurodeploy_sim.core.errors import UnsupportedError
from neurodeploy_sim.core.graph import Affine, Gather, Graph, Node, Reshape
from neurodeploy_sim.core.synapses import Conv

from .operations import arithmetic


@dataclass
class AnnLayer:
    """For one sample. Dense is every tap, padding included; effective is the non-zero pairs.

    `adds` and `multiplies` are those of its bias, activation and all else up to the next weights.
    """

    name: str
    activations: int
    dense_macs: int
    effective_macs: float | None
    adds: int = 0
    multiplies: int = 0


class MacCounter:
    def __init__(self, graph: Graph) -> None:
        blockers = {n.name: n.op.reason for n in graph.nodes if isinstance(n.op, Unsupported)}
        if blockers:
            raise UnsupportedError(blockers, "counted")
        self.graph = graph
        self._fan_outs: dict[str, np.ndarray] = {}

    def effective(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """For each weighted layer, the batch's pairs of a non-zero input and a non-zero weight."""
        counts = []

        def count(node: Node, arguments: list[torch.Tensor]) -> None:
            if isinstance(node.op, MatrixMultiply):
                left, right = (
                    (x != 0).sum(axis) for x, axis in zip(arguments, (2, 3), strict=True)
                )
                counts.append(int((left * right).sum()))
            if isinstance(node.op, Convolution):
                active = np.count_nonzero(arguments[0].numpy(), axis=0)
                if node.name not in self._fan_outs:
                    synapses = Conv(node.op.weight, node.op.window, node.op.groups)
                    self._fan_outs[node.name] = synapses.fan_out(active.shape).astype(np.int32)
                counts.append((active * self._fan_outs[node.name]).sum())

        with torch.inference_mode():
            self.graph.run(torch, [torch.tensor(each) for each in inputs], count)
        return np.array(counts, np.int64)

    def layers(self, effective: np.ndarray | None = None) -> list[AnnLayer]:
        """The dense counts, which need no data, beside the means of `effective` if given."""
        weighted = [x for x in self.graph.nodes if isinstance(x.op, Convolution | MatrixMultiply)]
        means = [None] * len(weighted) if effective is None else effective.tolist()
        layers = {
            node.name: AnnLayer(
                node.name, prod(node.shape), node.op.macs, mean and min(mean, node.op.macs)
            )
            for node, mean in zip(weighted, means, strict=True)
        }
        # A deployed ANN folds BatchNorm and every other scaling into its weights and one bias.
        shifted: set[str] = set()
        layer = next(iter(layers.values()), None)
        for node in self.graph.nodes:
            layer, affine = layers.get(node.name, layer), isinstance(node.op, Affine)
            if affine or (isinstance(node.op, Reshape | Gather) and shifted >= set(node.inputs)):
                shifted.add(node.name)
            if layer and node.name not in layers:
                bias = prod(node.shape) * (node.inputs[0] not in shifted), 0
                adds, multiplies = bias if affine else arithmetic(node)
                layer.adds, layer.multiplies = layer.adds + adds, layer.multiplies + multiplies
        return list(layers.values())
