"""What the NIR and NetX readers share: checked fields, neurons, and the finished network."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import prod
from typing import Any, Literal

import numpy as np

from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.formats import DECAY_UNIT
from neurodeploy_sim.core.graph import Graph, Node, Reshape
from neurodeploy_sim.core.imported_neurons import CubaLIF, DelayedResetLIF, TwoStage
from neurodeploy_sim.core.layers import Input, Layer
from neurodeploy_sim.core.network import IMPORTED, Network
from neurodeploy_sim.core.neurons import IntegrateAndFire, Neuron
from neurodeploy_sim.core.validation import MAX_LAYER_NEURONS, MAX_STEPS
from neurodeploy_sim.core.window import Shape, Window

Axes = tuple[int, ...]
"""A shape as the file has it."""

STILL_STEPS = 100
"""How long an input without a time axis is shown. The files do not say."""


@contextmanager
def blaming(part: str) -> Iterator[None]:
    """Name the part of the file that a defect lies in."""
    try:
        yield
    except KeyError as error:
        raise NeuroDeployError(f"{part} has no field {error}.") from None
    except NeuroDeployError as error:
        raise NeuroDeployError(f"{part} {error}") from None
    except (ArithmeticError, AttributeError, IndexError, TypeError, ValueError) as error:
        raise NeuroDeployError(f"{part} is damaged ({str(error)[:200]}).") from None


def text(value: Any) -> str:
    item = np.ravel(value)[0]
    return item.decode(errors="replace") if isinstance(item, bytes) else str(item)


def numbers(
    fields: Mapping[str, Any], key: str, default: float | None = None, infinite: bool = False
) -> np.ndarray:
    values = np.asarray(fields[key] if default is None else fields.get(key, default))
    numeric = values.dtype.kind in "biuf" and values.size
    if not (numeric and (~np.isnan(values) if infinite else np.isfinite(values)).all()):
        raise NeuroDeployError(f"has a {key} that is empty or not a finite number.")
    return values.astype(np.float64)


def sizes(fields: Mapping[str, Any], key: str, least: int = 1) -> Axes:
    values = numbers(fields, key).ravel()
    if (values % 1).any() or values.min() < least or values.max() > MAX_LAYER_NEURONS:
        raise NeuroDeployError(f"has the impossible {key} {values[:8].tolist()}.")
    return tuple(map(int, values))


def shape_of(axes: Axes) -> Shape:
    if not 0 < prod(axes) <= MAX_LAYER_NEURONS or min(axes, default=1) < 1:
        raise NeuroDeployError(f"has the shape {axes}: no neurons, or over {MAX_LAYER_NEURONS:,}.")
    if len(axes) == 2:
        return axes[0], 1, axes[1]
    return (prod(axes[:-2]), axes[-2], axes[-1]) if len(axes) > 2 else (prod(axes), 1, 1)


def window_of(fields: Mapping[str, Any], kernel: Axes) -> Window:
    """A window of one or two axes. One number stands for both."""

    def pair(key: str, neutral: int) -> Any:
        given = sizes(fields, key, neutral) if key in fields else (neutral,)
        return (neutral, *np.broadcast_to(given, len(kernel)).tolist())[-2:]

    whole, dilation = (1, *kernel)[-2:], pair("dilation", 1)
    style = fields.get("padding")
    if not isinstance(style, str):
        padding = np.repeat(pair("padding", 0), 2).tolist()
    elif style in ("same", "valid"):
        totals = [(k - 1) * d * (style == "same") for k, d in zip(whole, dilation, strict=True)]
        padding = [side for total in totals for side in (total // 2, total - total // 2)]
    else:
        raise NeuroDeployError(f"has the unknown padding {style!r}.")
    return Window(whole, pair("stride", 1), tuple(padding), dilation)  # type: ignore[arg-type]


def require_fit(window: Window, shape: Shape) -> None:
    top, bottom, left, right = window.padding
    shape_of((shape[0], shape[1] + top + bottom, shape[2] + left + right))
    if min(window.output_size(*shape[1:])) < 1:
        raise NeuroDeployError(f"has a window of {window.kernel} on an input of only {shape}.")


def compact(values: np.ndarray, keep_channels: bool = False) -> np.ndarray:
    """Values by (channel, row, column) without the axes along which they only repeat."""
    choices = (values[:, :1, :1],) if keep_channels else (values[:1, :1, :1], values[:, :1, :1])
    return np.array(next((each for each in choices if (values == each).all()), values))


def simplest(neuron: TwoStage, bias: np.ndarray) -> tuple[Neuron, np.ndarray]:
    """Our own neuron where that does the same: it has kernels, and Lava has it in stock."""
    reset: Literal["zero", "subtract"]
    match neuron:
        case CubaLIF() if not neuron.reset.any():
            reset = "zero"
        case DelayedResetLIF(subtracts=True) if (neuron.reset == neuron.threshold).all():
            reset = "subtract"
        case _:
            return neuron, bias
    alike = neuron.decay.size == neuron.threshold.size == 1 and neuron.threshold.min() >= 0
    if not alike or (neuron.current_decay != DECAY_UNIT).any():
        return neuron, bias
    initial = np.zeros((1, 1, 1), bias.dtype)
    plain = IntegrateAndFire(neuron.threshold.item(), reset, initial, neuron.decay.item())
    return plain, (bias + neuron.drive).astype(bias.dtype)


def assemble(
    inputs: Sequence[Input],
    layers: Sequence[Layer],
    outputs: Sequence[tuple[Layer, Axes]],
    origin: dict[str, Any],
) -> Network:
    """Each output is a layer's mean over the steps."""
    taken = {layer.name for layer in layers}
    prefix = "output"
    while any(name.startswith(prefix) for name in taken):
        prefix = f"_{prefix}"
    nodes = tuple(
        Node(f"{prefix}{index}", Reshape(axes), (layer.name,), axes)
        for index, (layer, axes) in enumerate(outputs)
    )
    read: dict[str, Axes] = {layer.name: layer.shape for layer, _ in outputs}
    tail = Graph(read, nodes, tuple(node.name for node in nodes))
    metadata = {IMPORTED: origin, "preprocessing": {"scale": 1.0}}  # Counts are no pixels.
    return Network(tuple(inputs), tuple(layers), tail, STILL_STEPS, MAX_STEPS, metadata=metadata)
