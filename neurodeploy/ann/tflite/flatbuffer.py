"""The tensors and operators of a TFLite file, unpacked with LiteRT's own schema."""

from dataclasses import dataclass
from math import prod
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from neurodeploy.data.integers import Integers

from ..builder import Inexpressible, Shape
from ..inputs import Sizes
from ..quantised import along

IDENTIFIER = b"TFL3"

_KINDS, _TYPES, _ACTIVATIONS = (
    {code: name for name, code in vars(each).items() if name.isupper()}
    for each in (schema.BuiltinOperator, schema.TensorType, schema.ActivationFunctionType)
)
_QUANTISED_TYPES = ("int8", "uint8", "int16")


def _listed(vector: Any) -> list[int]:
    return [] if vector is None else vector.tolist()


def _text(name: bytes | None) -> str:
    return (name or b"").decode(errors="replace")


@dataclass(frozen=True, eq=False)
class Tensor:
    """`sizes` is `shape` with None for the free axes. Only a constant has `data`."""

    name: str
    dtype: str
    shape: Shape
    sizes: Sizes
    data: np.ndarray | None
    scale: np.ndarray | None
    zero: np.ndarray
    is_plain: bool

    @property
    def integers(self) -> Integers | None:
        if self.scale is None or self.dtype not in _QUANTISED_TYPES:
            return None
        return Integers(self.dtype, self.scale.item(), int(self.zero.item()))  # type: ignore[arg-type]

    def stored(self) -> np.ndarray:
        assert self.data is not None
        if not self.is_plain:
            raise Inexpressible("its weights are stored sparsely or in blocks; export them whole")
        if self.dtype == "int4":  # Two to a byte, the lower half first.
            halves = np.stack([self.data << 4, self.data], axis=1).view(np.int8) >> 4
            return halves.ravel()[: prod(self.shape)].reshape(self.shape)
        return self.data.view(self.dtype).reshape(self.shape)


@dataclass(frozen=True)
class Operator:
    """Tensors go by number, and -1 is one that is left out. `options` has the schema's names."""

    kind: str
    inputs: list[int]
    outputs: list[int]
    options: dict[str, Any]


class Flatbuffer:
    """The file's first subgraph, which is the model. Others are the bodies of loops."""

    def __init__(self, content: bytes) -> None:
        if content[4:8] != IDENTIFIER:
            raise ValueError("it lacks TFLite's identifier")
        self._content, self._model = content, schema.ModelT.InitFromPackedBuf(content)
        graph = self._model.subgraphs[0]
        self.tensors = list(map(self._tensor, graph.tensors))
        self.operators = list(map(self._operator, graph.operators))
        self.inputs, self.outputs = _listed(graph.inputs), _listed(graph.outputs)
        signatures = [each for each in self._model.signatureDefs or () if not each.subgraphIndex]
        named = {x.tensorIndex: _text(x.name) for each in signatures for x in each.inputs or ()}
        self.input_names = [named.get(n) or self.tensors[n].name or "input" for n in self.inputs]

    def _tensor(self, tensor: Any) -> Tensor:
        shape, dtype = tuple(_listed(tensor.shape)), _TYPES[tensor.type].lower()
        if min(shape, default=0) < 0:
            raise ValueError(f"a tensor has the shape {shape}")
        sizes = tuple(None if n < 0 else n for n in _listed(tensor.shapeSignature) or shape)
        buffer = self._model.buffers[tensor.buffer]
        data = buffer.data if buffer.data is not None and len(buffer.data) else None
        if buffer.offset > 1:  # It lies behind the flatbuffer.
            data = np.frombuffer(self._content, np.uint8, buffer.size, buffer.offset)
        rule = tensor.quantization or schema.QuantizationParametersT()
        scale, zero = None, np.zeros((), np.float32)
        if "int" in dtype and _listed(rule.scale):
            values = rule.scale, _listed(rule.zeroPoint) or 0
            scale, zero = (along(x, rule.quantizedDimension, len(shape)) for x in values)
        # The converter joins the names of all that it has fused, the last one first.
        name = _text(tensor.name).partition(";")[0]
        is_plain = not (tensor.sparsity or rule.details)
        return Tensor(name, dtype, shape, sizes, data, scale, zero, is_plain)

    def _operator(self, operator: Any) -> Operator:
        code = self._model.operatorCodes[operator.opcodeIndex]
        number = max(code.builtinCode, code.deprecatedBuiltinCode)
        kind = _text(code.customCode) if number == schema.BuiltinOperator.CUSTOM else None
        options = dict(vars(operator.builtinOptions)) if operator.builtinOptions else {}
        options["activation"] = _ACTIVATIONS[options.get("fusedActivationFunction", 0)]
        options["custom"] = bytes(_listed(operator.customOptions))
        kind = kind or _KINDS.get(number, f"number {number}")
        return Operator(kind, _listed(operator.inputs), _listed(operator.outputs), options)

    def end_before(self, place: int, outputs: list[int]) -> None:
        """Drop an operator and all that follow it."""
        graph = self._model.subgraphs[0]
        graph.operators, self.operators = graph.operators[:place], self.operators[:place]
        graph.outputs = self.outputs = outputs
        self._model.signatureDefs = None
        packer = flatbuffers.Builder()
        packer.Finish(self._model.Pack(packer), IDENTIFIER)
        self._content = bytes(packer.Output())

    @property
    def content(self) -> bytes:
        return self._content
