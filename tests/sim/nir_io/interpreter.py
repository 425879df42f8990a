"""Runs standard NIR nodes by the equations in nir's documentation, with a time step of 1.

It shares no code with the product, and never looks at metadata.
"""

from graphlib import TopologicalSorter

import nir
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def _windows(x, kernel, stride, padding, dilation=(1, 1)):
    padded = np.pad(x, [(0, 0), *((p, p) for p in padding)])
    span = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
    views = sliding_window_view(padded, span, axis=(1, 2))
    return views[:, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]


def _step(node, x, state):
    match node:
        case nir.Input() | nir.Output():
            assert x.shape == tuple(node.input_type["input"])
            return x
        case nir.Conv2d():
            views = _windows(x, node.weight.shape[2:], node.stride, node.padding, node.dilation)
            parts = np.split(node.weight, node.groups), np.split(views, node.groups)
            sums = [np.einsum("oikl,iyxkl->oyx", *pair) for pair in zip(*parts, strict=True)]
            return np.concatenate(sums) + node.bias[:, None, None]
        case nir.Conv1d():
            sizes = (1, node.stride), (0, node.padding), (1, node.dilation)
            flat = nir.Conv2d(None, node.weight[:, :, None], *sizes, node.groups, node.bias)
            return _step(flat, x[:, None], state)[:, 0]
        case nir.SumPool2d():
            return _windows(x, node.kernel_size, node.stride, node.padding).sum(axis=(3, 4))
        case nir.Flatten(start_dim=0, end_dim=-1):
            return x.ravel()
        case nir.Affine():
            return node.weight @ x + node.bias
    assert x.shape == tuple(node.input_type["input"])
    match node:
        case nir.Scale():
            return node.scale * x
        case nir.Threshold():
            return 1.0 * (x > node.threshold)
        case nir.I():
            state["v"] = state.get("v", 0) + node.r * x
            return state["v"]
        case nir.IF():
            v = state.get("v", 0) + node.r * x
            state["v"] = np.where(v > node.v_threshold, node.v_reset, v)
            return 1.0 * (v > node.v_threshold)
    raise NotImplementedError(type(node))


def interpret(graph, inputs, steps):
    """Every node's output in every step. `inputs` maps Input nodes to arrays, step first."""
    nodes = graph.nodes
    sources = {key: [a for a, b in graph.edges if b == key] for key in nodes}
    delays = {key for key, node in nodes.items() if isinstance(node, nir.Delay)}

    def follows(key, origin):
        upstream = [] if key in delays or isinstance(nodes[key], nir.I | nir.IF) else sources[key]
        return key == origin or any(follows(each, origin) for each in upstream)

    # An edge that closes a loop with no Delay in it can only act in the next step.
    late = {(a, b) for a, b in graph.edges if isinstance(nodes[b], nir.I) and follows(a, b)}
    needs = {b: [a for a in sources[b] if (a, b) not in late and b not in delays] for b in nodes}
    order = list(TopologicalSorter(needs).static_order())
    outputs, states = {key: [] for key in nodes}, {key: {} for key in nodes}
    for step in range(steps):
        for key in order:
            lag = int(nodes[key].delay.max()) if key in delays else 0
            times = [(a, step - lag - ((a, key) in late)) for a in sources[key]]
            x = sum(outputs[a][time] for a, time in times if time >= 0)
            if key in delays:
                outputs[key].append(x + np.zeros(nodes[key].delay.shape))
            else:
                x = inputs[key][step].astype(np.float64) if key in inputs else x
                outputs[key].append(_step(nodes[key], x, states[key]))
    return {key: np.stack(values) for key, values in outputs.items()}
