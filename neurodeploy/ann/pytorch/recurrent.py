"""torch's recurrent operators: whole layers, and cells."""

from functools import partial
from typing import Any

import numpy as np

from ..advice import IN_TRAINING_MODE
from ..builder import Inexpressible, Value
from ..recurrent.cells import GATES, Cell, Kind, join, pick, require_batch_first, scan


def _states(call: Any) -> list[Any]:
    return list(call["hx"]) if isinstance(call["hx"], list | tuple) else [call["hx"]]


def _layers(kind: Kind, call: Any, **options: Any) -> list[Value]:
    if call["batch_sizes"] is not None:
        raise Inexpressible("it takes a packed sequence; pass it the plain tensor")
    if call["train"] and call["dropout"] and call["num_layers"] > 1:
        raise Inexpressible(f"its dropout {IN_TRAINING_MODE}")
    x = call.x.transpose((1, 0, 2)) if call["batch_first"] else call.x
    require_batch_first(x, initial := _states(call))
    directions, last = 1 + call["bidirectional"], []
    each = len(call["params"]) // (call["num_layers"] * directions)
    for layer in range(call["num_layers"]):
        outputs = []
        for place in range(layer * directions, (layer + 1) * directions):
            own = call["params"][place * each : (place + 1) * each]
            biases = own[2:4] if call["has_biases"] else (None, None)
            projection = own[-1] if each % 2 else None
            cell = Cell.of(kind, GATES[kind], own[:2], biases, projection=projection, **options)
            y, states = scan(cell, x, [pick(s, place) for s in initial], place % directions > 0)
            outputs.append(y)
            last.append(states)
        x = join(outputs, np.concatenate, -1) if directions > 1 else outputs[0]
    x = x.transpose((1, 0, 2)) if call["batch_first"] else x
    return [x, *(join(states, np.stack) for states in zip(*last, strict=True))]


def _cell(kind: Kind, call: Any, **options: Any) -> list[Value]:
    weights, biases = (call["w_ih"], call["w_hh"]), (call["b_ih"], call["b_hh"])
    cell = Cell.of(kind, GATES[kind], weights, biases, **options)
    return scan(cell, call.x.reshape((1, *call.x.shape)), _states(call))[1]


_KINDS: dict[str, tuple[Kind, dict[str, Any]]] = {
    "lstm": ("lstm", {}),
    "gru": ("gru", {}),
    "rnn_tanh": ("rnn", {}),
    "rnn_relu": ("rnn", {"activations": (("relu", ()),)}),
}
RECURRENT = {
    name + suffix: partial(read, kind, **options)
    for name, (kind, options) in _KINDS.items()
    for suffix, read in (("", _layers), ("_cell", _cell))
}
