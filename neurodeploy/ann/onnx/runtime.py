"""Single ONNX nodes, evaluated by onnxruntime so that every opset means what it says."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

from ..builder import Inexpressible, Shape, Value
from ..model import first_line

_LONGEST_SETTING = 64
"""Constants that decide a shape, such as sizes, pads and scales, are shorter than this."""


def default_opset(model: onnx.ModelProto) -> int:
    return max((x.version for x in model.opset_import if x.domain in ("", "ai.onnx")), default=1)


@dataclass
class LazySession:
    """Starts onnxruntime on first use. Pickling keeps only the model, so it can go to a cluster."""

    model: bytes
    threads: int = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return LazySession, (self.model, self.threads)

    @cached_property
    def _session(self) -> onnxruntime.InferenceSession:
        try:
            return self._start(exact_sums=True)
        except NoKernel:  # That option makes weights unsigned, which signed QLinear kernels refuse.
            return self._start(exact_sums=False)

    def _start(self, exact_sums: bool) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = self.threads
        # Idle threads would otherwise keep the cores from the simulation that runs next.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # Without these, 8-bit sums saturate on x86 processors that lack VNNI.
        options.add_session_config_entry("session.disable_quant_qdq", "1")
        options.add_session_config_entry("session.x64quantprecision", str(int(exact_sums)))
        providers = ["CPUExecutionProvider"]
        return onnxruntime.InferenceSession(self.model, options, providers, enable_fallback=False)

    def run(self, feed: dict[str, np.ndarray]) -> list[Any]:
        return self._session.run(None, feed)


class Call:
    """One node with its arguments. Inputs go by position and attributes by name.

    `unread` holds the attributes that neither `get` nor onnxruntime has looked at.
    """

    def __init__(self, model: onnx.ModelProto, node: onnx.NodeProto, inputs: list[Any]) -> None:
        self.model, self.node, self.inputs = model, node, inputs
        self.opset = default_opset(model)
        self.attributes = {x.name: _plain(helper.get_attribute_value(x)) for x in node.attribute}
        self.unread = set(self.attributes)

    def __getitem__(self, position: int) -> Any:
        return self.inputs[position] if position < len(self.inputs) else None

    def get(self, name: str, default: Any = None, moved_to: int | None = None) -> Any:
        """An attribute, which later opsets may have `moved_to` an input."""
        self.unread.discard(name)
        if moved_to is not None and self[moved_to] is not None:
            return self[moved_to]
        return self.attributes.get(name, default)

    def result_shapes(self) -> list[Shape]:
        """The shapes that ONNX can foresee without running the node. An unknown axis counts 1."""
        types, settings = {}, {}
        for name, x in zip(self.node.input, self.inputs, strict=True):
            if isinstance(x, Value):
                types[name] = helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, x.shape)
            elif isinstance(x, np.ndarray):
                kind = helper.np_dtype_to_tensor_dtype(x.dtype)
                types[name] = helper.make_tensor_type_proto(kind, x.shape)
                if x.size < _LONGEST_SETTING:
                    settings[name] = numpy_helper.from_array(x, name)
        inputs = [helper.make_value_info(*item) for item in types.items()]
        graph = helper.make_graph([self.node], "node", inputs, [], list(settings.values()))
        try:
            found = onnx.shape_inference.infer_shapes(self._model_of(graph)).graph.value_info
        except onnx.shape_inference.InferenceError:
            return []  # Reading the node will say what is wrong with it.
        return [tuple(max(n.dim_value, 1) for n in x.type.tensor_type.shape.dim) for x in found]

    def _model_of(self, graph: onnx.GraphProto) -> onnx.ModelProto:
        opsets, version = self.model.opset_import, self.model.ir_version
        return helper.make_model(graph, opset_imports=opsets, ir_version=version)

    def evaluate(self, inputs: Sequence[np.ndarray | None], **attributes: Any) -> list[Any]:
        """Run the node on other inputs, and with some attributes replaced."""
        if any(attribute.HasField("g") for attribute in self.node.attribute):
            raise Inexpressible("it is a loop or a branch")  # Its time and memory have no bound.
        self.unread.clear()
        names = ["" if x is None else f"in{number}" for number, x in enumerate(inputs)]
        outputs = [f"out{number}" for number in range(len(self.node.output))]
        node = helper.make_node(self.node.op_type, names, outputs, domain=self.node.domain)
        node.attribute.extend(x for x in self.node.attribute if x.name not in attributes)
        node.attribute.extend(helper.make_attribute(*item) for item in attributes.items())
        feed = {name: x for name, x in zip(names, inputs, strict=True) if x is not None}
        try:
            typed = [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), None)
                for name, x in feed.items()
            ]
            results = [helper.make_empty_tensor_value_info(name) for name in outputs]
            model = self._model_of(helper.make_graph([node], "node", typed, results))
            return LazySession(model.SerializeToString(), threads=1).run(feed)
        except Exception as error:
            raise Inexpressible(f"it cannot be evaluated: {first_line(error)}") from error


def _plain(attribute: Any) -> Any:
    if isinstance(attribute, onnx.TensorProto):
        return numpy_helper.to_array(attribute)
    return attribute.decode(errors="replace") if isinstance(attribute, bytes) else attribute
