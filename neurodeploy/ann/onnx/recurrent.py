"""ONNX's RNN, GRU and LSTM, and the inputs that only go with them."""

from functools import partial

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ..builder import Inexpressible, Value, constant
from ..recurrent.cells import USUAL, Activation, Cell, Kind, join, pick, require_batch_first, scan
from .runtime import Call

_ORDERS = {"rnn": "h", "gru": "zrn", "lstm": "iofg"}
_DEFAULTS = {"sigmoid": (), "tanh": (), "relu": (), "hardsigmoid": (0.2, 0.5)}


def _activations(call: Call, usual: tuple[Activation, ...]) -> list[Activation]:
    """Each function takes the next alpha and beta, if it has a use for them."""
    stated = [iter(call.get(f"activation_{name}", ())) for name in ("alpha", "beta")]
    found = []
    for name in (each.decode() for each in call.get("activations", ())):
        if (defaults := _DEFAULTS.get(name.lower())) is None:
            raise Inexpressible(f"its activation {name} is not supported in a recurrent layer")
        parameters = tuple(map(next, stated, defaults))
        found.append(("hard_sigmoid" if parameters else name.lower(), parameters))
    return found or list(usual) * 2


def _layer(kind: Kind, call: Call) -> list[Value]:
    x, initial = call[0], [call[5], call[6]][: 1 + (kind == "lstm")]
    if batch_first := call.get("layout"):
        x, *initial = (None if s is None else s.transpose((1, 0, 2)) for s in (x, *initial))
    require_batch_first(x, initial)
    if call[4] is not None and np.any(constant(call[4]) != x.shape[0]):
        raise Inexpressible("its sequences differ in length; leave sequence_lens out")
    if call.get("input_forget") or (call[7] is not None and constant(call[7]).any()):
        raise Inexpressible("peepholes and coupled gates are not supported")
    direction, count = call.get("direction", "forward"), len(USUAL[kind])
    activations, results = _activations(call, USUAL[kind]), []
    call.get("hidden_size")  # The weights show it.
    for place in range(1 + (direction == "bidirectional")):
        cell = Cell.of(
            kind,
            _ORDERS[kind],
            (constant(call[1])[place], constant(call[2])[place]),
            (None, None) if call[3] is None else np.split(constant(call[3])[place], 2),
            activations=tuple(activations[place * count : (place + 1) * count]),
            resets_first=not call.get("linear_before_reset"),
        )
        starts = [None if each is None else pick(each, place) for each in initial]
        y, last = scan(cell, x, starts, place > 0 or direction == "reverse")
        results.append([y, *last])
    ys, *states = zip(*results, strict=True)
    y, last = join(ys, np.stack, 1), [join(each, np.stack) for each in states]
    if batch_first:
        return [y.transpose((2, 0, 1, 3)), *(each.transpose((1, 0, 2)) for each in last)]
    return [y, *last]


RECURRENT = {kind.upper(): partial(_layer, kind) for kind in ("rnn", "gru", "lstm")}  # type: ignore[arg-type]


def fix_idle_inputs(graph: onnx.GraphProto, nodes: list[onnx.NodeProto]) -> bool:
    """Make a constant of each scalar input that is only ever multiplied by zero, if there is one.

    Exporters drop an unused argument, so models such as Silero keep their sample rate that way.
    """
    tensors = {x.name: x for x in graph.initializer}
    tensors |= {x.output[0]: x.attribute[0].t for x in nodes if x.op_type == "Constant"}

    def is_zero(name: str) -> bool:
        tensor = tensors.get(name)
        return bool(tensor and tensor.data_type and not numpy_helper.to_array(tensor).any())

    inputs = list(graph.input)
    for each in inputs[1:]:
        kind, users = each.type.tensor_type, [x for x in nodes if each.name in x.input]
        idle = all(x.op_type == "Mul" and any(map(is_zero, x.input)) for x in users)
        if users and idle and not kind.shape.dim and each.name not in tensors:
            graph.input.remove(each)
            graph.initializer.append(helper.make_tensor(each.name, kind.elem_type, (), [0]))
    return len(graph.input) < len(inputs)
