"""Walks a TFLite model's operators, with real values in place of its integers."""

from typing import Any

import numpy as np

from neurodeploy_sim.core.graph import Graph

from ..advice import unknown_operator
from ..builder import MISFITS, Builder, Inexpressible, Value
from ..channels_last import elementwise
from ..inputs import Inputs
from ..limits import Tally, TooLarge
from ..model import at_batch_one, for_one_sample
from ..quantised import Quantiser, dequantise, fake_quantise
from .flatbuffer import Flatbuffer, Operator, Tensor
from .operators import EXACT, FUSED, OPERATORS, Call
from .patterns import Decoder

_WEIGHTED = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 0, "FULLY_CONNECTED": 0, "BATCH_MATMUL": 0}
_WEIGHTED |= {"TRANSPOSE_CONV": 2}
"""Operators whose second input holds weights, and the place of the other factor."""
_SAMPLE_BY_SAMPLE = {"ADD", "SUB", "MUL", "DIV", "MAXIMUM", "MINIMUM", "CONCATENATION"}


def read_graph(file: Flatbuffer, inputs: Inputs, decode: Decoder) -> Graph:
    reader = _Reader(file, inputs.batch_size)
    builder = reader.builder
    for number, name, shape in zip(file.inputs, file.input_names, inputs.shapes, strict=True):
        x = builder.input(name, shape, inputs.has_batch_axis)
        reader.values[number] = _rounded(x, file.tensors[number])
    for operator in file.operators:
        reader.read(operator)
    builder.begin("detections")
    outputs = decode([reader.value(number) for number in file.outputs])
    return builder.finish(outputs, [file.tensors[number].name for number in file.outputs])


def _rounded(x: Any, tensor: Tensor) -> Any:
    if not isinstance(x, Value) or not tensor.integers:
        return x
    limits = np.iinfo(tensor.dtype)
    return elementwise(
        lambda each: fake_quantise(each, tensor.scale, tensor.zero, limits.min, limits.max), x
    )


class _Reader:
    def __init__(self, file: Flatbuffer, batch_size: int | None) -> None:
        self.tensors, self.batch_size = file.tensors, batch_size
        self.builder, self.tally = Builder(), Tally()
        self.values: dict[int, Any] = {-1: None}

    def value(self, number: int) -> Any:
        if number in self.values:
            return self.values[number]
        tensor = self.tensors[number]
        if tensor.data is None:
            raise Inexpressible(f"it reads '{tensor.name}', which is a state or is never computed")
        stored = tensor.stored()
        if tensor.scale is None:
            return stored.astype(np.float32) if stored.dtype.kind == "f" else stored
        return dequantise(stored, tensor.scale, tensor.zero)

    def read(self, operator: Operator) -> None:
        tensors = [self.tensors[number] for number in operator.outputs]
        name = (tensors and tensors[0].name) or operator.kind.lower()
        self.builder.begin(name)
        try:
            results = self._translate(operator, tensors)
        except Inexpressible as error:
            sources = [self.values.get(number) for number in operator.inputs]
            shapes = [tuple(at_batch_one(each.shape, self.batch_size)) for each in tensors]
            results = [self.builder.unsupported(str(error), sources, shape) for shape in shapes]
        for result in results:
            self.tally.add(f"'{name}'", result.shape)
        self.builder.end(*results)
        self.values |= dict(zip(operator.outputs, results, strict=True))

    def _translate(self, operator: Operator, tensors: list[Tensor]) -> list[Any]:
        kind, activation = operator.kind, operator.options["activation"]
        if kind not in OPERATORS or activation not in ("NONE", *FUSED):
            raise unknown_operator(activation if kind in OPERATORS else kind)
        inputs = list(map(self.value, operator.inputs))
        if kind in _SAMPLE_BY_SAMPLE:
            inputs = [for_one_sample(x, self.batch_size) for x in inputs]
        try:
            if kind in _WEIGHTED and self._is_dynamic(operator):
                place = _WEIGHTED[kind]
                inputs[place] = elementwise(lambda x: x.then(Quantiser()), inputs[place])
            result = OPERATORS[kind](Call(inputs, operator.options, tensors, self.batch_size))
            results = result if isinstance(result, list) else [result]
            if activation != "NONE":
                results = [elementwise(FUSED[activation], x) for x in results]
        except TooLarge:
            raise
        except MISFITS as error:
            raise Inexpressible(f"this form of {kind} is not supported") from error
        results = [x if isinstance(x, Value) else np.asarray(x) for x in results]
        return results if kind in EXACT else list(map(_rounded, results, tensors))

    def _is_dynamic(self, operator: Operator) -> bool:
        """Integer weights on real values, which LiteRT quantises as they come."""
        x, weight = (self.tensors[operator.inputs[n]] for n in (_WEIGHTED[operator.kind], 1))
        return x.scale is None and weight.scale is not None
