"""The user's model: its graph, and a way to run the real thing."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch

from neurodeploy.data.integers import ByInput, real_batch
from neurodeploy_sim.core.errors import NeuroDeployError, UnsupportedError
from neurodeploy_sim.core.graph import Affine, Graph, Lookup, Node
from neurodeploy_sim.core.samples import to_numpy

from .builder import Shape
from .defaults import plain_torch
from .ops import Unsupported, rounds
from .quantised import Quantiser
from .suppression import Suppression

Arrays = Sequence[np.ndarray]

_TOLERANCE = 1e-2
"""The share of an output's largest magnitude by which rounding, in float16 too, may move it."""

_NUDGE = 1e-3
"""The share by which that rounding may move the input of a floor."""

_GREATEST_NORMALISED = 3
"""Pixels stay below this once they have been scaled, with or without a mean and a deviation."""

_DITHERS = 6
"""So many runs with other roundings show how far a quantised model's outputs may move."""

Change = Callable[[Node, torch.Tensor], torch.Tensor]
"""Gives a node another input."""


def first_line(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:300].rstrip(".")


class Runtime(ABC):
    """A library other than torch and onnxruntime that runs a model. It starts on first use."""

    name: ClassVar[str]

    @abstractmethod
    def start(self, threads: int | None = None) -> Callable[[Arrays], Arrays]: ...

    @cached_property
    def _forward(self) -> Callable[[Arrays], Arrays]:
        return self.start()

    def __call__(self, arrays: Arrays) -> Arrays:
        return self._forward(arrays)

    def __getstate__(self) -> dict[str, Any]:
        """Without the running library, so that it can go to a cluster."""
        return {name: value for name, value in vars(self).items() if name != "_forward"}


@dataclass(frozen=True, eq=False)
class SourceModel:
    """A model as `open_model` reads it.

    `forward` is the model in its own framework, and takes exactly `batch_size` samples if that is
    set. `native` is what a benchmark should time: a float32 torch module on the CPU, the path of
    an ONNX file, or a `Runtime`. Call such a module only within `evaluating()`. `preprocessing` is
    how images become the input, where the format says so. Without `has_batch_axis`, a module or an
    ONNX file takes one bare sample; `forward` takes a batch either way.

    A quantised model takes and gives real values like any other. `integers` has those that its
    file takes, and `quantised` is `graph` with all the quantisers still in it.

    A reader gives a model's `states` as its last inputs. `recurrence` says how a recurrent model
    is taken through time.
    """

    graph: Graph
    forward: Callable[[Arrays], Arrays]
    native: Any
    batch_size: int | None = None
    preprocessing: dict[str, Any] | None = None
    evaluating: Callable[[], AbstractContextManager[Any]] = nullcontext
    has_batch_axis: bool = True
    suppression: Suppression | None = None
    """What was cut off the end of both the graph and `forward`."""
    random_weights: bool = False
    integers: ByInput = ()
    quantised: Graph | None = None
    states: int = 0
    recurrence: str = ""
    masks: tuple[int, ...] = ()
    """The places of a module's inputs that it was given as truth values."""

    @property
    def input_shapes(self) -> list[Shape]:
        return list(self.graph.inputs.values())

    @property
    def sample_shapes(self) -> dict[str, Shape]:
        """For each input, what one sample is in a file of data."""
        return self.graph.inputs

    @property
    def output_shapes(self) -> list[Shape]:
        return self.graph.output_shapes

    @property
    def blockers(self) -> dict[str, str]:
        """The layers that the graph cannot express, each with the reason."""
        nodes = self.graph.nodes
        return {node.name: node.op.reason for node in nodes if isinstance(node.op, Unsupported)}

    def _arrays(self, batch: Any) -> list[np.ndarray]:
        parts = batch if isinstance(batch, tuple | list) else [batch]
        arrays = [to_numpy(part) for part in parts[: len(self.graph.inputs)]]
        return [np.array(each, np.float32) for each in real_batch(arrays, self.integers)]

    @plain_torch()
    def run(self, batch: Any, shapes: Sequence[Shape] | None = None) -> list[np.ndarray]:
        """The real model's outputs for any number of samples, given one array for each input.

        `shapes` are the outputs', for inputs of other sizes than those that it was read for.
        """
        arrays = self._arrays(batch)
        given = dict(zip(self.graph.inputs, arrays, strict=False))
        for node in self.graph.nodes:
            if isinstance(node.op, Lookup) and node.inputs[0] in given:
                node.op.check(given[node.inputs[0]])
        count = len(arrays[0])
        size = self.batch_size or count
        chunks = []
        for start in range(0, count, size):
            rows = np.arange(start, start + size).clip(max=count - 1)
            outputs = self.forward([array[rows] for array in arrays])
            pairs = zip(outputs, shapes or self.output_shapes, strict=True)
            chunks.append([_by_sample(output, size, shape) for output, shape in pairs])
        return [np.concatenate(parts)[:count] for parts in zip(*chunks, strict=True)]

    @plain_torch()
    def verify(self, batch: Any) -> None:
        """Raise unless the graph gives what the real model gives on these samples."""
        if self.blockers:
            raise UnsupportedError(self.blockers)
        graph = self.quantised or self.graph
        ours = self._run_graph(graph, batch)
        # A value on the edge of a step may fall to either side, and later layers amplify that.
        nudges = (-_NUDGE, _NUDGE) if any(map(rounds, graph.nodes)) else ()
        changes = [*map(_nudge, nudges), *map(_dither, range(_DITHERS if self.quantised else 0))]
        moved = [self._run_graph(graph, batch, change) for change in changes]
        converted = self._run_graph(self.graph, batch) if self.quantised else ours
        outputs = zip(self.graph.outputs, self.run(batch), ours, converted, *moved, strict=True)
        for name, wanted, found, unrounded, *others in outputs:
            if not np.isfinite(wanted).all():
                raise NeuroDeployError(
                    f"The model's output '{name}' holds NaN or infinity. Check its weights, and "
                    "the range of the data."
                )
            error, largest = np.abs(found - wanted).max(), np.abs(wanted).max()
            slack = 2 * sum(sorted(np.abs(other - found).max() for other in others)[-2:])
            if not error <= (allowed := _TOLERANCE * largest + slack + 1e-6):
                raise NeuroDeployError(
                    f"The model's output '{name}' differs from that of the graph read from it, by "
                    f"{error:.3g} where values reach {largest:.3g}. The model must treat each "
                    "sample alone and the same way every time: no randomness, state or mixing "
                    "across the batch."
                )
            if (lost := np.abs(unrounded - found).max()) > allowed:
                warnings.warn(
                    f"These samples go beyond the ranges that the model was quantised for. The "
                    f"spiking network clips at only some of them, which moves the output '{name}' "
                    f"by {lost:.3g} where values reach {largest:.3g}. Check the data's scale.",
                    stacklevel=2,
                )

    def require_own_units(self, samples: Arrays) -> None:
        """Hold real values against the range that the model itself shows for them."""
        for name, values in zip(self.graph.inputs, samples, strict=True):
            if self._scales_pixels(name) and np.abs(values).max() < _GREATEST_NORMALISED:
                warnings.warn(
                    f"The model scales its input '{name}' as pixels from 0 to 255, but the "
                    f"calibration data ends at {values.max():.4g}. Pass raw pixels (--scale 1).",
                    stacklevel=2,
                )
        for name, own, values in zip(self.graph.inputs, self.integers, samples, strict=False):
            if not own:
                continue
            low, high = own.dequantised(own.quantised(np.array([-np.inf, np.inf])))
            least, most, span = values.min(), values.max(), high - low
            found = (
                f"The model's input '{name}' takes values from {low:.4g} to {high:.4g}, and the "
                f"calibration data runs from {least:.4g} to {most:.4g}. Scale it as in training "
                f"(--scale, --mean, --std), or pass the model's own {own.dtype} arrays."
            )
            if np.mean((values < low - span / 10) | (values > high + span / 10)) > 0.1:
                raise NeuroDeployError(found)
            if most - least < span / 16 or (least >= 0 and low < -span / 4):
                warnings.warn(found, stacklevel=2)

    def _scales_pixels(self, name: str) -> bool:
        """As Keras's `Rescaling` does, at the start of many of its models."""
        readers = (node.op for node in self.graph.nodes if name in node.inputs)
        scales = (op.scale for op in readers if isinstance(op, Affine))
        return any(np.allclose(x * top, 1) for x in scales for top in (255, 127.5))

    def _run_graph(self, graph: Graph, batch: Any, change: Change | None = None) -> Arrays:
        def observe(node: Node, arguments: list[torch.Tensor]) -> None:
            if change:
                arguments[0] = change(node, arguments[0])

        with torch.inference_mode():
            inputs = [torch.from_numpy(x) for x in self._arrays(batch)]
            return [x.numpy() for x in graph.run(torch, inputs, observe)]


def _nudge(share: float) -> Change:
    return lambda node, x: x * (1 + share) if rounds(node) else x


def _dither(seed: int) -> Change:
    """Integer kernels may miss the nearest step by one."""
    generator = torch.Generator().manual_seed(seed)

    def change(node: Node, x: torch.Tensor) -> torch.Tensor:
        if not isinstance(node.op, Quantiser):
            return x
        noise = torch.rand(x.shape, generator=generator) * 1.5 - 0.75
        return x + noise * node.op.step_for(x) * (x != 0)

    return change


def _by_sample(output: np.ndarray, count: int, shape: Shape) -> np.ndarray:
    if output.size == count * np.prod(shape):
        return output.reshape(count, *shape)
    if output.shape in (shape, (1, *shape)):  # A constant, such as a detector's anchors.
        return np.broadcast_to(output, (count, *shape))
    raise NeuroDeployError(
        f"The model returns shape {output.shape} for {count} samples, but {shape} for one. Each "
        "output must have the sample as its first axis."
    )


def at_batch_one(shape: Sequence[int], batch_size: int | None) -> list[int]:
    """A shape that a file spells out for its fixed batch size, for one sample."""
    sizes = [int(size) for size in shape]
    if batch_size and sizes and sizes[0] > 0 and sizes[0] % batch_size == 0:
        sizes[0] //= batch_size
    return sizes


def for_one_sample(operand: Any, batch_size: int | None) -> Any:
    """One row of a constant that a file repeats for each sample of its fixed batch."""
    is_array = isinstance(operand, np.ndarray | torch.Tensor) and operand.ndim > 1
    repeated = is_array and len(operand) == batch_size != 1 and (operand == operand[:1]).all()
    return operand[:1] if repeated else operand
