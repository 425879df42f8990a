"""Opens an ONNX file, and runs it in onnxruntime."""

from math import prod
from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
import onnx.version_converter

from neurodeploy_sim.errors import NeuroDeployError

from ..limits import check_file, check_inputs, check_weights
from ..model import Arrays, SourceModel, first_line, resolve_shapes
from .reader import read_graph
from .runtime import LazySession, default_opset

_OLDEST_RUNNABLE_OPSET = 7


def read_onnx(path: Path, example: Arrays | None) -> SourceModel:
    model = _load(path)
    stored = {tensor.name for tensor in model.graph.initializer}
    inputs = {x.name: x.type.tensor_type for x in model.graph.input if x.name not in stored}
    if not inputs or not model.graph.output:
        raise NeuroDeployError(f"{path} holds no ONNX graph with inputs and outputs.")
    if not {x.elem_type for x in inputs.values()} <= onnx.helper.get_all_tensor_dtypes():
        raise NeuroDeployError(f"{path} has an input that is not a tensor of numbers.")
    dtypes = {name: onnx.helper.tensor_dtype_to_np_dtype(x.elem_type) for name, x in inputs.items()}
    declared = {
        name: tuple(axis.dim_value if axis.dim_value > 0 else None for axis in x.shape.dim)
        for name, x in inputs.items()
    }
    for name, array in zip(inputs, example or (), strict=False):
        declared[name] = declared[name] or (None,) * array.ndim
    if not all(declared.values()):
        raise NeuroDeployError(f"{path} does not state its input's shape. Pass sample data.")
    batch_size = next(iter(declared.values()))[0]
    shapes = resolve_shapes({name: sizes[1:] for name, sizes in declared.items()}, example)
    check_inputs(shapes, batch_size)
    session = LazySession(model.SerializeToString())

    def run(arrays: Arrays) -> Arrays:
        feed = {name: x.astype(dtypes[name]) for name, x in zip(inputs, arrays, strict=True)}
        try:
            return session.run(feed)
        except Exception as error:
            given = " and ".join(str(x.shape) for x in arrays)
            raise NeuroDeployError(
                f"onnxruntime cannot run {path} on data of shape {given}: {first_line(error)}"
            ) from error

    def forward(arrays: Arrays) -> Arrays:
        try:
            return run(arrays)
        except NeuroDeployError:
            if batch_size or len(arrays[0]) == 1:
                raise
        # Many files declare a free batch axis, and then reshape to a batch of 1.
        singles = [run([x[None] for x in sample]) for sample in zip(*arrays, strict=True)]
        return [np.stack(parts) for parts in zip(*singles, strict=True)]

    try:
        graph = read_graph(model, dict(zip(inputs, shapes, strict=True)), batch_size)
    except NeuroDeployError:
        raise
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise NeuroDeployError(f"{path} is not a valid ONNX model: {error!r}") from error
    if any(None in sizes[1:] for sizes in declared.values()):
        run([np.zeros((batch_size or 1, *shape)) for shape in shapes])
    return SourceModel(graph, forward, path, batch_size)


def _load(path: Path) -> onnx.ModelProto:
    check_file(path, path.stat().st_size)
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
        check_weights(path, sum(prod(tensor.dims) for tensor in model.graph.initializer))
        onnx.load_external_data_for_model(model, str(path.absolute().parent))
        if model.functions:
            model = onnx.inliner.inline_local_functions(model)
        if model.graph.node and default_opset(model) < _OLDEST_RUNNABLE_OPSET:
            model = onnx.version_converter.convert_version(model, _OLDEST_RUNNABLE_OPSET)
    except NeuroDeployError:
        raise
    except Exception as error:
        raise NeuroDeployError(
            f"{path} is damaged, incomplete or not an ONNX file: {first_line(error)}"
        ) from error
    return model
