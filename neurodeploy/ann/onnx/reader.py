"""Walks an ONNX graph: constants are evaluated, and everything else goes to the builder."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from neurodeploy.data.integers import ByInput
from neurodeploy_sim.core.graph import Graph

from ..advice import IN_TRAINING_MODE, unknown_operator
from ..attention import additive
from ..builder import MISFITS, Builder, Inexpressible, Shape, Value, constant
from ..inputs import Inputs
from ..limits import Tally
from ..model import at_batch_one, for_one_sample
from ..quantised import Quantised
from .operators import OPERATORS, WITHOUT_EFFECT
from .quantised import entry_for, integers_of
from .runtime import Call

_DOMAINS = ("", "ai.onnx", "ai.onnx.ml")
_SAMPLE_BY_SAMPLE = {"Add", "Sub", "Mul", "Div", "Max", "Min", "Where", "Concat"}
_SPELL_OUT_BATCH = {"Reshape": 1, "Expand": 1, "Resize": 3}
"""Operators that take a whole shape, and its place among their inputs."""


def read_graph(
    model: onnx.ModelProto, names: list[str], inputs: Inputs, integers: ByInput
) -> tuple[Graph, ByInput]:
    """The graph takes and gives real values. With it come the integers that the file gives."""
    reader = _Reader(model, inputs.batch_size)
    for name, shape, own, has in zip(names, inputs.shapes, integers, inputs.batched, strict=True):
        x = reader.builder.input(name, shape, has)
        reader.values[name] = Quantised.as_input(x, own) if own else x
    outputs = reader.run(model.graph)
    returned = list(map(integers_of, outputs))
    real = [x.real if own else x for x, own in zip(outputs, returned, strict=True)]
    return reader.builder.finish(real, [x.name for x in model.graph.output]), returned


def node_name(node: onnx.NodeProto) -> str:
    return node.name or "_".join([node.op_type, *node.output[:1]])


def all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g)


def needs(node: onnx.NodeProto) -> set[str]:
    inner = (each for attribute in node.attribute for each in attribute.g.node)
    return set(node.input).union(*map(needs, inner))


def in_order(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """The file's order, repaired: some exporters write a node before its inputs."""
    waiting = list(graph.node)
    missing = {name for node in waiting for name in node.output if name}
    while waiting:
        later = []
        for node in waiting:
            if missing & needs(node):
                later.append(node)
            else:
                missing.difference_update(node.output)
                yield node
        if len(later) == len(waiting):
            raise ValueError("its nodes form a cycle")
        waiting = later


class _Reader:
    def __init__(self, model: onnx.ModelProto, batch_size: int | None) -> None:
        self.model, self.batch_size = model, batch_size
        self.builder, self.tally = Builder(), Tally()
        self.values: dict[str, Any] = {}
        self.unsupported_dtypes: dict[str, np.dtype] = {}

    @cached_property
    def truths(self) -> set[str]:
        """The tensors of truth values."""
        graph = onnx.shape_inference.infer_shapes(self.model).graph
        typed = (*graph.input, *graph.value_info)
        return {x.name for x in typed if x.type.tensor_type.elem_type == onnx.TensorProto.BOOL}

    def run(self, graph: onnx.GraphProto) -> list[Any]:
        self.values |= {x.name: numpy_helper.to_array(x) for x in graph.initializer}
        for node in in_order(graph):
            inputs = [self.values[name] if name else None for name in node.input]
            call = Call(self.model, node, inputs)
            name = node_name(node)
            for shape in call.result_shapes():
                self.tally.add(f"'{name}'", shape)
            self.builder.begin(name)
            try:
                results = self._translate(call)
                reason = "only its values are supported, not its indices or statistics"
            except Inexpressible as error:
                results, reason = [], str(error)
            if any(node.output[len(results) :]):
                results += self._stand_ins(call, reason)[len(results) :]
            self.builder.end(*results)
            self.values |= dict(zip(node.output, results, strict=False))
        for output in graph.output:
            if not output.name or output.name not in self.values:
                raise ValueError(f"no node computes the output '{output.name}'")
        return [self.values[output.name] for output in graph.output]

    def _translate(self, call: Call) -> list[Any]:
        kind = call.node.op_type
        if kind == "Constant" and "value" in call.attributes:
            return [call.get("value")]
        if kind == "If" and not isinstance(call[0], Value):
            return self.run(call.get("then_branch" if call[0] else "else_branch"))
        if kind == "Dropout" and constant(call[2]) and (call[1] is None or constant(call[1])):
            raise Inexpressible(f"Dropout {IN_TRAINING_MODE}")
        if kind.startswith("Random") or kind in ("Bernoulli", "Multinomial"):
            raise unknown_operator(kind)  # Or one draw would be taken for a constant.
        if kind == "SequenceAt":
            return [call[0][int(call[1])]]
        if kind == "CastLike" and not isinstance(call[0], Value):
            return call.evaluate([call[0], self._zeros(call[1])])
        if kind == "Attention" and isinstance(call[3], Value) and call.node.input[3] in self.truths:
            call.inputs[3] = additive(call[3])
        quantised, varies = entry_for(call), any(isinstance(x, Value) for x in call.inputs)
        if kind in ("Shape", "Size") or not (varies or quantised):
            return call.evaluate([self._zeros(x) for x in call.inputs])
        if not quantised and (kind not in OPERATORS or call.node.domain not in _DOMAINS):
            raise unknown_operator(kind)
        place = _SPELL_OUT_BATCH.get(kind)
        if place and isinstance(call[place], np.ndarray) and not call.get("axes"):
            call.inputs[place] = np.array(at_batch_one(call[place], self.batch_size), np.int64)
        if kind in _SAMPLE_BY_SAMPLE:
            call.inputs = [for_one_sample(x, self.batch_size) for x in call.inputs]
        try:
            result = (quantised or OPERATORS[kind])(call)
        except MISFITS as error:
            raise Inexpressible(f"this form of {kind} is not supported") from error
        for name in sorted(call.unread - WITHOUT_EFFECT):
            raise Inexpressible(f"the attribute '{name}' of {kind} is not supported")
        return result if isinstance(result, list) else [result]

    def _zeros(self, x: Any) -> Any:
        if not isinstance(x, Value):
            return x
        dtype = self.unsupported_dtypes.get(x.name, np.float32)
        return np.zeros(x.shape, x.dtype if isinstance(x, Quantised) else dtype)

    def _stand_ins(self, call: Call, reason: str) -> list[Value]:
        """Nodes for what cannot be read, with the right shapes so that reading can go on."""
        try:
            results = list(map(np.asarray, call.evaluate([self._zeros(x) for x in call.inputs])))
        except Inexpressible:
            shapes = [self._stated_shape(name, call) for name in call.node.output]
            for name, shape in zip(call.node.output, shapes, strict=True):
                self.tally.add(f"'{name}'", shape)
            results = [np.zeros(shape, np.float32) for shape in shapes]
        sources = [self.values[name] for name in sorted(needs(call.node)) if name in self.values]
        stand_ins = [self.builder.unsupported(reason, sources, x.shape) for x in results]
        for stand_in, result in zip(stand_ins, results, strict=True):
            self.unsupported_dtypes[stand_in.name] = result.dtype
        return stand_ins

    def _stated_shape(self, name: str, call: Call) -> Shape:
        for info in (*self.model.graph.value_info, *self.model.graph.output):
            sizes = [axis.dim_value for axis in info.type.tensor_type.shape.dim]
            if info.name == name and sizes and all(sizes[1:]):
                return (1, *sizes[1:])
        return getattr(call[0], "shape", ())
