"""Follows the tensors of an ONNX graph, and cuts its end off."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from .reader import all_nodes, in_order, needs

MEASURING = ("Shape", "Size")
_SAME_NUMBER = ("Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze")


class Flow:
    """Which tensors come from which."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.graph, self.nodes = graph, list(in_order(graph))
        self.makers = {name: node for node in all_nodes(graph) for name in node.output if name}
        self.stored = {x.name: x for x in graph.initializer}
        self.varying = self.after(x.name for x in graph.input if x.name not in self.stored)

    def after(
        self, names: Iterable[str], through_sizes: bool = False, stop: Iterable[str] = ()
    ) -> set[str]:
        found = set(names)
        for node in self.nodes:
            if found & needs(node) and (through_sizes or node.op_type not in MEASURING):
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

    def keep_outputs(self, outputs: list[str]) -> None:
        """Change the graph to one that gives these, and holds only what they need."""
        graph, needed = self.graph, self.before(outputs)
        nodes = [node for node in self.nodes if needed.intersection(node.output)]
        inputs = [x for x in graph.input if x.name in needed]
        for field, parts in ((graph.node, nodes), (graph.input, inputs)):
            del field[:]
            field.extend(parts)
        del graph.output[:]
        graph.output.extend(map(helper.make_empty_tensor_value_info, outputs))
