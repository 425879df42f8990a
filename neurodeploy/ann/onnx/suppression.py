"""Cuts a detector's choice among its boxes off an ONNX graph, and reads the rules of that choice.

What it selects depends on the values, so no fixed graph can express it.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from ..suppression import Suppression
from .reader import all_nodes, in_order, needs, node_name

_NMS = "NonMaxSuppression"
_SELECTING = {_NMS, "TopK", "NonZero", "ArgMax", "ReduceMax", "Greater", "GreaterOrEqual"}
_WEIGHTED = ("Conv", "Gemm", "MatMul")
_MEASURING = ("Shape", "Size")
_SAME_NUMBER = ("Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze")
_UNLIMITED = 1 << 20
"""Exporters write "all boxes" as a huge count."""


class _Flow:
    """Which tensors come from which."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.nodes = list(in_order(graph))
        self.makers = {name: node for node in all_nodes(graph) for name in node.output if name}
        self.stored = {x.name: x for x in graph.initializer}
        self.varying = self.after(x.name for x in graph.input if x.name not in self.stored)

    def after(
        self, names: Iterable[str], through_sizes: bool = False, stop: Iterable[str] = ()
    ) -> set[str]:
        found = set(names)
        for node in self.nodes:
            if found & needs(node) and (through_sizes or node.op_type not in _MEASURING):
                found |= set(node.output).difference(stop, [""])
        return found

    def before(self, names: Iterable[str]) -> set[str]:
        found = set(names)
        for node in reversed(self.nodes):
            if found.intersection(node.output):
                found |= needs(node) - {""}
        return found

    def lineage(self, name: str) -> Iterator[NodeProto]:
        """The nodes through whose first input the tensor's values came, nearest first."""
        for _ in self.makers:
            if not (node := self.makers.get(name)):
                return
            yield node
            name = node.input[0] if node.input else ""

    def constant(self, name: str) -> np.ndarray | None:
        for node in self.lineage(name):
            if node.op_type == "Constant":
                value = helper.get_attribute_value(node.attribute[0])
                is_tensor = isinstance(value, onnx.TensorProto)
                return numpy_helper.to_array(value) if is_tensor else np.array(value)
            if node.op_type not in _SAME_NUMBER:
                return None
            name = node.input[0]
        return numpy_helper.to_array(self.stored[name]) if name in self.stored else None

    def number(self, node: NodeProto, place: int, default: Any = None) -> Any:
        """The node's input at that place, if it is one fixed number."""
        if not "".join(node.input[place : place + 1]):
            return default
        value = self.constant(node.input[place])
        return round(value.item(), 6) if value is not None and value.size == 1 else None

    def makes_corners(self, node: NodeProto) -> bool:
        """Some exporters turn centres and sizes into corners with a 4 x 4 matrix."""
        matrix = self.constant(node.input[1]) if node.op_type == "MatMul" else None
        return matrix is not None and matrix.shape == (4, 4)


def cut_suppression(model: onnx.ModelProto) -> Suppression | None:
    """Make the candidates the model's outputs, boxes before scores, unless weights follow."""
    graph = model.graph
    if not (final := _final_choice(graph)):
        return None
    flow = _Flow(graph)
    weighted = [x for x in flow.nodes if any(kind in x.op_type for kind in _WEIGHTED)]
    weighted = [x for x in weighted if not flow.makes_corners(x)]
    feeding = flow.before(name for x in weighted for name in x.input)
    starts = [
        name
        for node in flow.nodes
        if _SELECTING & {x.op_type for x in _within(node)} and needs(node) & flow.varying
        for name in node.output
        if name not in feeding
    ]
    chosen = flow.after(filter(None, starts), through_sizes=True)
    if feeding.intersection(final.output):
        return None
    learnt = flow.after(x.output[0] for x in weighted)
    kept = _candidates(flow, chosen, learnt, [x.name for x in graph.output])
    if len(kept) < (1 if final.op_type == _NMS else 2):  # A classifier's top five, say.
        return None
    rules = _rules(flow, final, chosen)
    ranked = {node.input[0] for node in flow.lineage(_scores(final)) if node.input}
    kept.sort(key=lambda name: name in ranked or name == _scores(final))
    _keep(graph, flow, kept)
    return rules


def _within(node: NodeProto) -> list[NodeProto]:
    return [node, *(each for attribute in node.attribute for each in all_nodes(attribute.g))]


def _final_choice(graph: onnx.GraphProto) -> NodeProto | None:
    """A detector that is trained to need no suppression ends with a top-k instead."""
    last = {node.op_type: node for node in all_nodes(graph)}
    return last.get(_NMS) or last.get("TopK")


def _scores(choice: NodeProto) -> str:
    return choice.input[choice.op_type == _NMS]


def _candidates(flow: _Flow, chosen: set[str], learnt: set[str], outputs: list[str]) -> list[str]:
    """The `learnt` tensors that the choice reads, less those that follow from the others."""
    readers = (x for x in flow.nodes if chosen.intersection(x.output))
    read = [name for x in readers if x.op_type not in _MEASURING for name in sorted(needs(x))]
    names = [name for name in read + outputs if name in learnt and name not in chosen]
    ranked = {x.input[0] for x in flow.nodes if x.op_type == "TopK"}
    for place, name in enumerate(names):
        maker = flow.makers[name]
        flattens = name in ranked and maker.op_type in ("Flatten", "Reshape")
        names[place] = maker.input[0] if flattens or flow.makes_corners(maker) else name
    kept, inputs = dict.fromkeys(names), flow.varying - flow.makers.keys()
    return [x for x in kept if x in flow.after(inputs, stop=kept.keys() - {x})]


def _rules(flow: _Flow, final: NodeProto, chosen: set[str]) -> Suppression:
    def counts(nodes: Iterable[NodeProto], place: int) -> int | None:
        found = (flow.number(node, place) for node in nodes)
        return min((x for x in found if x and 0 < x < _UNLIMITED), default=None)

    nodes = [x for x in flow.makers.values() if chosen.intersection(x.output)]
    masks = [flow.number(x, 1) or 0 for x in nodes if x.op_type.startswith("Greater")]
    best_class = any(x.op_type == "ReduceMax" and x in nodes for x in flow.lineage(_scores(final)))
    confidence = max([0.0, *(x for x in masks if isinstance(x, float))])
    name = node_name(final)
    if final.op_type != _NMS:
        return Suppression(name, 1.0, confidence, counts([final], 1), best_class=best_class)
    # To keep classes apart in one pass, exporters move each class's boxes to a place of its own.
    classes = flow.after(x.output[0] for x in nodes if x.op_type == "ArgMax")
    across = best_class and not any(
        x.op_type == "Add" and classes.intersection(x.input) for x in flow.lineage(final.input[0])
    )
    later = flow.after(final.output, through_sizes=True)
    indices = (x for x in nodes if x.op_type == "Slice" and final in flow.lineage(x.input[0]))
    slices = [x for x in indices if flow.number(x, 1) == 0 == flow.number(x, 3, 0)]
    tops = [x for x in nodes if x.op_type == "TopK" and x.input[0] in later]
    each = counts([final], 2)
    limits = [counts(slices, 2), counts(tops, 1), each if best_class else None]
    return Suppression(
        name,
        flow.number(final, 3, 0.0),
        max(confidence, flow.number(final, 4) or 0),
        min(filter(None, limits), default=None),
        None if best_class else each,
        best_class,
        across,
    )


def _keep(graph: onnx.GraphProto, flow: _Flow, outputs: list[str]) -> None:
    needed = flow.before(outputs)
    nodes = [node for node in flow.nodes if needed.intersection(node.output)]
    inputs = [x for x in graph.input if x.name in needed]
    for field, parts in ((graph.node, nodes), (graph.input, inputs)):
        del field[:]
        field.extend(parts)
    del graph.output[:]
    graph.output.extend(map(helper.make_empty_tensor_value_info, outputs))
