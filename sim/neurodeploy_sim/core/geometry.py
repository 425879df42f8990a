"""Our shapes and windows, in the terms that NIR has."""

import numpy as np

from .network import Network
from .synapses import Route, SumPool, wiring_shapes
from .window import Shape, Window


def symmetric_form(window: Window, shape: Shape) -> tuple[Window, tuple[slice, ...]]:
    """An equivalent window that pads both sides alike, and where the old taps lie in it.

    The side with less padding gets more, and the kernel grows over it with zeros.
    """
    top, bottom, left, right = window.padding
    even = Window(window.kernel, window.stride, (top, top, left, left), window.dilation)
    if even.output_size(*shape[1:]) == window.output_size(*shape[1:]):
        return even, (slice(None), slice(None))
    sizes, taps = [], []
    sides = ((top, bottom), (left, right))
    for kernel, dilation, (before, after) in zip(
        window.kernel, window.dilation, sides, strict=True
    ):
        span, first = (kernel - 1) * dilation + 1, max(after - before, 0)
        sizes.append(span + abs(after - before))
        taps.append(slice(first, first + span, dilation))
    rows, columns = map(max, sides)
    return Window((sizes[0], sizes[1]), window.stride, (rows, rows, columns, columns)), tuple(taps)


def flat_parts(network: Network) -> set[str]:
    """The inputs and layers whose vectors are written with one axis.

    NIR cannot unflatten, so a vector that a sliding window reads keeps its three axes.
    """
    flat = {part.name for part in network.inputs if part.shape[1:] == (1, 1)}
    flat |= {each.name for each in network.layers if each.shape[1:] == (1, 1)}
    while True:
        windowed = set()
        for layer, each in network.connections:
            if each.wiring:
                readable = isinstance(each.wiring[0], Route)
            else:
                plain = each.weights.is_dense(network[each.source].shape)
                readable = layer.name in flat and (plain or each.weights.is_diagonal)
            if not readable and network[each.source].shape[1:] == (1, 1):
                windowed.add(each.source)
        if not flat & windowed:
            return flat
        flat -= windowed


def is_one_dimensional(network: Network) -> bool:
    """Whether it works on signals: nothing has a second row, and no window moves downwards."""
    shapes = [layer.shape for layer in network.layers]
    windows = []
    for _, each in network.connections:
        shapes += wiring_shapes(each.wiring, network[each.source].shape)
        windows += [stage.window for stage in each.wiring if isinstance(stage, SumPool)]
        windows.append(each.weights.window)
    _, heights, widths = zip(*shapes, strict=True)
    vertical = {(w.kernel[0], w.stride[0], w.dilation[0], *w.padding[:2]) for w in windows}
    return max(heights) == 1 < max(widths) and vertical == {(1, 1, 1, 0, 0)}


def _whole_shape(axes: tuple[int, ...]) -> tuple[int, ...]:
    return (axes[0], 1, axes[1]) if len(axes) == 2 else (*axes, 1, 1)[:3]


def per_neuron(values: np.ndarray | float, axes: tuple[int, ...]) -> np.ndarray:
    """`values`, which broadcast against (channels, height, width), for a node of shape `axes`."""
    exact = exact_floats(values)
    return np.broadcast_to(exact, _whole_shape(axes)).reshape(axes)


def exact_floats(values: np.ndarray | float) -> np.ndarray:
    """Float32, which every importer takes, unless that would change a value."""
    wide = np.asarray(values, np.float64)
    narrow = wide.astype(np.float32)
    return narrow if np.array_equal(narrow, wide) else wide


def three_axes(values: np.ndarray) -> np.ndarray:
    return values.reshape(_whole_shape(values.shape)).astype(np.float64)
