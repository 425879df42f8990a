"""Graph-to-graph rewrites that prepare a source model for lowering."""

from dataclasses import dataclass, replace
from types import ModuleType

import numpy as np
import torch

from neurodeploy.ann.ops import Keep, MaxPooling, must_spike
from neurodeploy_sim.core.graph import Add, Affine, Function, Graph, Multiply, Node, Tensor

from .collectives import lift_masks
from .staircases import Staircase, cancel_terms, find_staircases, spell_out_staircases

INCREASING = {"relu", "clip", "sigmoid", "tanh", "softplus"}


@dataclass(frozen=True, eq=False)
class Pointwise:
    """An activation that the model spells out in several operations, such as x * sigmoid(x)."""

    graph: Graph

    def apply(self, xp: ModuleType, x: Tensor) -> Tensor:
        return self.graph.run(xp, [x])[0]


def drop_unused(graph: Graph) -> Graph:
    kept = {node.name for node in graph.nodes if isinstance(node.op, Keep)}
    return replace(graph, nodes=graph.upstream({*graph.outputs, *kept}))


def _is_scalar_map(node: Node) -> bool:
    if isinstance(node.op, Affine):
        return node.op.scale.size == node.op.shift.size == 1
    if isinstance(node.op, Function):
        return all(parameter.size == 1 for parameter in node.op.parameters)
    return isinstance(node.op, Add | Multiply)


def fuse_activations(graph: Graph) -> Graph:
    """Where two functions of one tensor are added or multiplied, make the whole one activation."""
    spiking = must_spike(graph)
    chains: dict[str, list[str]] = {name: [name] for name in graph.inputs}
    nodes = []
    for node in graph.nodes:
        # A chain lists the tensors of which this one is a plain function, nearest first.
        first, *others = [chains[name] for name in node.inputs] or [[]]
        shared = [name for name in first if all(name in chain for chain in others)]
        chains[node.name] = [node.name, *(shared if _is_scalar_map(node) else [])]
        if others and len(chains[node.name]) > 1 and node.name in spiking:
            root = shared[0]
            parts = graph.upstream({node.name}, stop={root})
            fused = Pointwise(Graph({root: node.shape}, parts, (node.name,)))
            node = Node(node.name, fused, (root,), node.shape)
        nodes.append(node)
    return drop_unused(replace(graph, nodes=tuple(nodes)))


def _commutes_with_max(op: object) -> bool:
    if isinstance(op, Staircase):
        return op.commutes_with_max
    if not isinstance(op, Function) or any(p.size > 1 for p in op.parameters):
        return False
    return op.name in INCREASING or (op.name == "leaky_relu" and op.parameters[0].item() >= 0)


def activate_before_pooling(graph: Graph) -> Graph:
    """Swap max-pool and activation, so that the pool reads spikes and needs no relay before it."""
    uses = graph.count_uses()
    shapes = graph.shapes
    nodes = {node.name: node for node in graph.nodes}
    renamed: dict[str, str] = {}
    for node in graph.nodes:
        pool = nodes.get(node.inputs[0]) if node.inputs else None
        alone = pool and isinstance(pool.op, MaxPooling) and uses[pool.name] == 1
        if pool and alone and _commutes_with_max(node.op) and node.inputs[0] not in renamed:
            # The two trade places under their own names; the pool's now holds the result.
            nodes[pool.name] = Node(node.name, node.op, pool.inputs, shapes[pool.inputs[0]])
            nodes[node.name] = Node(pool.name, pool.op, (node.name,), pool.shape)
            renamed[node.name] = pool.name
    swapped = set(renamed.values())
    rewired = tuple(
        node
        if node.name in swapped
        else replace(node, inputs=tuple(renamed.get(name, name) for name in node.inputs))
        for node in nodes.values()
    )
    return Graph(graph.inputs, rewired, tuple(renamed.get(name, name) for name in graph.outputs))


def is_nonnegative(activation: Function | Pointwise) -> bool:
    magnitudes = np.geomspace(1e-4, 1e4, 200, dtype=np.float32)
    probe = torch.from_numpy(np.concatenate([-magnitudes, magnitudes])).reshape(-1, 1, 1, 1)
    return bool((activation.apply(torch, probe) >= 0).all())


def simplify(graph: Graph) -> Graph:
    graph = drop_unused(cancel_terms(lift_masks(graph, must_spike(graph))))
    graph = drop_unused(find_staircases(graph, must_spike(graph)))
    return spell_out_staircases(activate_before_pooling(fuse_activations(graph)))
