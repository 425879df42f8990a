"""Single ONNX nodes, evaluated by onnxruntime so that every opset means what it says."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from ..builder import Inexpressible
from ..model import first_line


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
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = self.threads
        # Idle threads would otherwise keep the cores from the simulation that runs next.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        return onnxruntime.InferenceSession(self.model, options, ["CPUExecutionProvider"])

    def run(self, feed: dict[str, np.ndarray]) -> list[Any]:
        return self._session.run(None, feed)


class Call:
    """One node with its arguments. Inputs go by position and attributes by name."""

    def __init__(self, model: onnx.ModelProto, node: onnx.NodeProto, inputs: list[Any]) -> None:
        self.model, self.node, self.inputs = model, node, inputs
        self.opset = default_opset(model)
        self.attributes = {x.name: _plain(helper.get_attribute_value(x)) for x in node.attribute}

    def __getitem__(self, position: int) -> Any:
        return self.inputs[position] if position < len(self.inputs) else None

    def get(self, name: str, default: Any = None, moved_to: int | None = None) -> Any:
        """An attribute, which later opsets may have `moved_to` an input."""
        if moved_to is not None and self[moved_to] is not None:
            return self[moved_to]
        return self.attributes.get(name, default)

    def evaluate(self, inputs: Sequence[np.ndarray | None], **attributes: Any) -> list[Any]:
        """Run the node on other inputs, and with some attributes replaced."""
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
            model = helper.make_model(
                helper.make_graph([node], "node", typed, results),
                opset_imports=self.model.opset_import,
                ir_version=self.model.ir_version,
            )
            return LazySession(model.SerializeToString(), threads=1).run(feed)
        except Exception as error:
            raise Inexpressible(f"it cannot be evaluated: {first_line(error)}") from error


def _plain(attribute: Any) -> Any:
    if isinstance(attribute, onnx.TensorProto):
        return numpy_helper.to_array(attribute)
    return attribute.decode(errors="replace") if isinstance(attribute, bytes) else attribute
