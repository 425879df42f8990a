"""Opens an ONNX file, and runs it in onnxruntime."""

from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnx.version_converter

from neurodeploy.data.integers import ByInput, quantised_batch, real_batch
from neurodeploy_sim.core.errors import NeuroDeployError, UnsupportedError

from ..advice import IN_TRAINING_MODE
from ..inputs import Sizes, resolve_inputs
from ..limits import check_file, check_weights
from ..model import Arrays, SourceModel, first_line
from ..suppression import Suppression
from .quantised import own_integers
from .reader import all_nodes, node_name, read_graph
from .recurrent import RECURRENT, fix_idle_inputs
from .runtime import LazySession, default_opset
from .scikit_learn import cut_labels
from .suppression import cut_suppression

_OLDEST_RUNNABLE_OPSET = 7


def read_onnx(path: Path, example: Arrays | None) -> SourceModel:
    model, suppression = _load(path)
    nodes = list(all_nodes(model.graph))
    changed = fix_idle_inputs(model.graph, nodes)
    stored = {tensor.name for tensor in model.graph.initializer}
    inputs = {x.name: x.type.tensor_type for x in model.graph.input if x.name not in stored}
    if not inputs or not model.graph.output:
        raise NeuroDeployError(f"{path} holds no ONNX graph with inputs and outputs.")
    if not {x.elem_type for x in inputs.values()} <= onnx.helper.get_all_tensor_dtypes():
        raise NeuroDeployError(f"{path} has an input that is not a tensor of numbers.")
    dtypes = {name: onnx.helper.tensor_dtype_to_np_dtype(x.elem_type) for name, x in inputs.items()}
    outputs = [_sizes(x.type.tensor_type) for x in model.graph.output]
    cells = any(node.op_type in RECURRENT for node in nodes)
    resolved = resolve_inputs(_declared(path, inputs, example), outputs, example, cells)
    # A file that suppresses often takes its first sample alone, whatever batch it declares.
    shapes, batch_size = resolved.shapes, resolved.batch_size or (1 if suppression else None)
    session = LazySession(model.SerializeToString())
    integers = [own_integers(model.graph, *item) for item in dtypes.items()]

    returned: ByInput = ()

    def run(arrays: Arrays) -> Arrays:
        arrays = quantised_batch(resolved.for_file(arrays), integers)
        feed = {name: x.astype(dtypes[name]) for name, x in zip(inputs, arrays, strict=True)}
        try:
            return real_batch(session.run(feed), returned)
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

    if suppression:  # Ultralytics also selects what follows the classes, even if that is nothing.
        results = run([np.zeros((batch_size or 1, *shape)) for shape in shapes])
        for output, result in zip(list(model.graph.output), results, strict=True):
            if not result.size:
                model.graph.output.remove(output)
        session = LazySession(model.SerializeToString())
    try:
        graph, returned = read_graph(model, list(inputs), resolved, integers)
    except NeuroDeployError:
        raise
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise NeuroDeployError(f"{path} is not a valid ONNX model: {error!r}") from error
    if any(not sizes or None in sizes[1:] for sizes in map(_sizes, inputs.values())):
        run([np.zeros((batch_size or 1, *shape)) for shape in shapes])
    facts: dict[str, Any] = {"has_batch_axis": resolved.has_batch_axis, "suppression": suppression}
    facts["states"] = resolved.states
    # A dynamic quantiser takes one scale for its whole batch, so samples would change each other.
    alone = 1 if any(x.op_type == "DynamicQuantizeLinear" for x in model.graph.node) else None
    native = session.model if changed else path
    return SourceModel(graph, forward, native, batch_size or alone, integers=integers, **facts)


def _sizes(tensor: onnx.TypeProto.Tensor) -> Sizes:
    return tuple(axis.dim_value if axis.dim_value > 0 else None for axis in tensor.shape.dim)


def _declared(
    path: Path, inputs: dict[str, onnx.TypeProto.Tensor], example: Arrays | None
) -> dict[str, Sizes]:
    """Some exporters write an unknown shape as a scalar's, so the example has the last word."""
    declared = {name: _sizes(tensor) for name, tensor in inputs.items()}
    ranks = {name: array.ndim for name, array in zip(inputs, example or (), strict=False)}
    for name, tensor in inputs.items():
        is_scalar = tensor.HasField("shape") and len(inputs) > 1 and ranks.get(name, 0) < 2
        if not declared[name] and not is_scalar:
            if name not in ranks:
                raise NeuroDeployError(
                    f"{path} does not state the shape of its input '{name}'. Pass sample data for "
                    f"each input ({', '.join(inputs)})."
                )
            declared[name] = (None,) * ranks[name]
    return declared


def _upgraded(model: onnx.ModelProto, path: Path) -> onnx.ModelProto:
    training = {
        node_name(node): f"{node.op_type} {IN_TRAINING_MODE}"
        for node in model.graph.node
        if any(each.name == "is_test" and not each.i for each in node.attribute)
    }
    if training:
        raise UnsupportedError(training)
    try:
        return onnx.version_converter.convert_version(model, _OLDEST_RUNNABLE_OPSET)
    except RuntimeError as error:
        raise NeuroDeployError(
            f"{path} is of opset {default_opset(model)}, and cannot be upgraded to "
            f"{_OLDEST_RUNNABLE_OPSET}: {first_line(error)}. Export it with a later opset."
        ) from error


def _load(path: Path) -> tuple[onnx.ModelProto, Suppression | None]:
    check_file(path, path.stat().st_size)
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
        check_weights(path, sum(prod(tensor.dims) for tensor in model.graph.initializer))
        onnx.load_external_data_for_model(model, str(path.absolute().parent))
        if model.functions:
            model = onnx.inliner.inline_local_functions(model)
        if model.graph.node and default_opset(model) < _OLDEST_RUNNABLE_OPSET:
            model = _upgraded(model, path)
        cut_labels(model)
        return model, cut_suppression(model)
    except NeuroDeployError:
        raise
    except Exception as error:
        raise NeuroDeployError(
            f"{path} is damaged, incomplete or not an ONNX file: {first_line(error)}"
        ) from error
