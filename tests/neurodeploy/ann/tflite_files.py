"""Writes TFLite files with LiteRT's schema, and runs them in its interpreter."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

SAME, VALID = 0, 1
RELU, RELU6 = 1, 3


class Writer:
    """Tensors go by number. LiteRT works out the shapes of those that are computed."""

    def __init__(self):
        self.model, self.graph = schema.ModelT(), schema.SubGraphT()
        self.model.version, self.model.subgraphs = 3, [self.graph]
        self.model.buffers, self.model.operatorCodes = [schema.BufferT()], []
        self.graph.tensors, self.graph.operators, self.graph.inputs = [], [], []

    def tensor(self, shape=(), dtype="float32", scale=None, zero=0, axis=0):
        tensor = schema.TensorT()
        tensor.name, tensor.shape = f"t{len(self.graph.tensors)}", list(shape)
        tensor.type = getattr(schema.TensorType, dtype.upper())
        if scale is not None:
            rule = tensor.quantization = schema.QuantizationParametersT()
            rule.scale, rule.quantizedDimension = np.ravel(scale).tolist(), axis
            rule.zeroPoint = [zero] * np.size(scale)
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, *shape, **integers):
        self.graph.inputs.append(self.tensor(shape, **integers))
        return self.graph.inputs[-1]

    def constant(self, array, **integers):
        array = np.int32(array) if isinstance(array, list) else array
        number, buffer = self.tensor(array.shape, array.dtype.name, **integers), schema.BufferT()
        buffer.data = np.frombuffer(array.tobytes(), np.uint8)
        self.graph.tensors[number].buffer = len(self.model.buffers)
        self.model.buffers.append(buffer)
        return number

    def __call__(self, kind, *inputs, options=None, results=1, result=None, custom=None, **values):
        """Add an operator. Lists and arrays among its inputs become constants."""
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = getattr(schema.BuiltinOperator, "CUSTOM" if custom else kind)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        if custom:
            code.customCode, operator.customOptions = kind, list(custom)
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = getattr(schema, f"{options}OptionsT")()
            for name, value in values.items():
                assert hasattr(operator.builtinOptions, name)
                setattr(operator.builtinOptions, name, value)
        operator.opcodeIndex = len(self.model.operatorCodes)
        operator.inputs = [x if type(x) is int else self.constant(x) for x in inputs]
        operator.outputs = [self.tensor(**result or {}) for _ in range(results)]
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        return operator.outputs if results > 1 else operator.outputs[0]

    def save(self, path, *outputs):
        self.graph.outputs = list(outputs)
        path.write_bytes(packed(self.model))
        return path


def packed(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def in_litert(path, samples):
    """The file's own outputs for arrays of its own type, a sample at a time."""
    interpreter, rows = Interpreter(str(path)), []
    interpreter.allocate_tensors()
    for sample in samples:
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], sample[None])
        interpreter.invoke()
        rows.append([interpreter.get_tensor(x["index"]) for x in interpreter.get_output_details()])
    return [np.concatenate(each) for each in zip(*rows, strict=True)]
