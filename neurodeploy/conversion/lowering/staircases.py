"""Brings clip-and-floor activations (QCFS), however they are spelled, to one `staircase`.

Between its bounds a staircase keeps to a line, which an IF neuron's rate can follow.
"""

from dataclasses import dataclass, replace

import numpy as np

from neurodeploy.ann.builder import compact
from neurodeploy.ann.ops import Unsupported, rounds
from neurodeploy_sim.core.graph import Add, Affine, Function, Graph, Node

_ROUNDING_ERROR = 1e-4
"""The share of a step by which float32 may miss a bound that is meant to lie on one."""

_UNCLIPPED = "rounding can spike only if a clamp or a ReLU comes just before or after it"


@dataclass(frozen=True, eq=False)
class Staircase:
    """slope * x + shift, rounded to whole steps from `level`, and held from `low` to `high`.

    All broadcast against x. While a chain has not yet met its rounding, `step` is 0.
    """

    slope: np.ndarray
    shift: np.ndarray
    low: np.ndarray
    high: np.ndarray
    step: np.ndarray
    level: np.ndarray

    def then(self, op: Affine | Function) -> "Staircase | None":
        """`op` of this staircase, if that is a staircase too."""
        bounds = self.low, self.high
        match op:
            case Affine(scale, shift):
                ends = [np.where(scale == 0, 0, end) * scale + shift for end in bounds]
                line = self.slope * scale, self.shift * scale + shift
                steps = self.step * np.abs(scale), self.level * scale + shift
                return Staircase(*line, np.minimum(*ends), np.maximum(*ends), *steps)
            case Function("relu"):
                low, high = (np.maximum(end, 0) for end in bounds)
                return replace(self, low=low, high=high)
            case Function("clip", limits):
                low, high = (np.clip(end, *limits) for end in bounds)
                return replace(self, low=low, high=high)
            case Function("floor"):
                low, high = (np.floor(end + _ROUNDING_ERROR) for end in bounds)
                return Staircase(self.slope, self.shift - 0.5, low, high, np.ones(()), np.zeros(()))
            case Function("round"):
                low, high = map(np.rint, bounds)
                return Staircase(self.slope, self.shift, low, high, np.ones(()), np.zeros(()))
        return None

    @property
    def commutes_with_max(self) -> bool:
        by_channel = all(set(compact(x).shape[-2:]) <= {1} for x in vars(self).values())
        return by_channel and bool((self.slope >= 0).all())

    def operations(self) -> tuple[Affine, Function, Affine]:
        """An activation from 0 to 1, or without a top, between scalings that weights absorb."""
        height, has_low = self.high - self.low, np.isfinite(self.low)
        rest = np.where(has_low, self.low, self.high)
        gain = np.where(np.isfinite(height), height, np.where(has_low, 1, -1))
        unit, step = (np.where(gain == 0, 1, x) for x in (gain, self.step))
        top = compact(np.where(np.isfinite(height), 1, np.inf))
        steps = (rest - self.level) / step
        if np.allclose(steps, steps.round(), atol=_ROUNDING_ERROR):
            activation = Function("staircase", (compact(step / np.abs(unit)), top))
        else:  # It rests between two steps, so only the line is kept.
            activation = Function("clip", (compact(0), top))
        before = Affine(compact(self.slope / unit), compact((self.shift - rest) / unit))
        return before, activation, Affine(compact(gain), compact(rest))


_IDENTITY = Staircase(*map(np.array, (1.0, 0.0, -np.inf, np.inf, 0.0, 0.0)))


def cancel_terms(graph: Graph) -> Graph:
    """Make a straight-through estimator, such as x + (floor(x) - x), the one term that is left."""
    sums: dict[str, tuple[dict[str, float], float]] = {}
    nodes = []
    for node in graph.nodes:
        op, parts = node.op, [sums.get(name, ({name: 1.0}, 0.0)) for name in node.inputs]
        if isinstance(op, Affine) and op.scale.size == op.shift.size == 1:
            (terms, constant), scale = parts[0], op.scale.item()
            scaled = {name: weight * scale for name, weight in terms.items()}
            sums[node.name] = scaled, constant * scale + op.shift.item()
        elif isinstance(op, Add):
            (a, first), (b, second) = parts
            terms = {name: a.get(name, 0) + b.get(name, 0) for name in a | b}
            sums[node.name] = terms, first + second
            left = [name for name in terms if abs(terms[name]) > 1e-6 * abs(a.get(name, 0))]
            if len(left) == 1 < len(terms):
                rest = Affine(compact(terms[left[0]]), compact(first + second))
                node = replace(node, op=rest, inputs=(left[0],))
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes))


def find_staircases(graph: Graph, spiking: set[str]) -> Graph:
    """Make each chain of a rounding, clips and scalings among the `spiking` nodes a `Staircase`."""
    uses = graph.count_uses()
    chains: dict[str, tuple[str, Staircase]] = {}
    nodes = []
    for node in graph.nodes:
        if node.name in spiking and isinstance(node.op, Affine | Function):
            (source,) = node.inputs
            root, before = chains.get(source, (source, _IDENTITY))
            if uses[source] > 1 or (rounds(node) and before.step.any()):
                # The source stays a tensor of its own, so only its bounds carry over.
                root, before = source, replace(_IDENTITY, low=before.low, high=before.high)
            if stairs := before.then(node.op):
                chains[node.name] = root, stairs
                if stairs.step.any() and isinstance(node.op, Function):
                    unclipped = (np.isinf(stairs.low) & np.isinf(stairs.high)).any()
                    op = Unsupported(_UNCLIPPED) if unclipped else stairs
                    node = replace(node, op=op, inputs=(root,))
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes))


def spell_out_staircases(graph: Graph) -> Graph:
    """Replace each `Staircase` by its operations. The activation keeps its name."""
    nodes: list[Node] = []
    renamed: dict[str, str] = {}
    for node in graph.nodes:
        inputs = tuple(renamed.get(name, name) for name in node.inputs)
        if isinstance(node.op, Staircase):
            names = f"{node.name}#input", node.name, f"{node.name}#output"
            for name, op in zip(names, node.op.operations(), strict=True):
                nodes.append(Node(name, op, inputs, node.shape))
                inputs = (name,)
            renamed[node.name] = names[-1]
        else:
            nodes.append(replace(node, inputs=inputs))
    return Graph(graph.inputs, tuple(nodes), tuple(renamed.get(x, x) for x in graph.outputs))
