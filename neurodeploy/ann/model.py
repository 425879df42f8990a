"""The user's model: its graph, and a way to run the real thing."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from neurodeploy_sim.core.errors import NeuroDeployError, UnsupportedError
from neurodeploy_sim.core.graph import Graph, Node
from neurodeploy_sim.core.samples import to_numpy

from .builder import Shape
from .defaults import plain_torch
from .ops import Unsupported, rounds
from .suppression import Suppression

Arrays = Sequence[np.ndarray]

_TOLERANCE = 1e-2
"""The share of an output's largest magnitude by which rounding, in float16 too, may move it."""

_NUDGE = 1e-3
"""The share by which that rounding may move the input of a floor."""


def first_line(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:300].rstrip(".")


@dataclass(frozen=True, eq=False)
class SourceModel:
    """A model as `open_model` reads it.

    `forward` is the model in its own framework, and takes exactly `batch_size` samples if that is
    set. `native` is what a benchmark should time: a float32 torch module on the CPU, or the path
    of an ONNX file. Call such a module only within `evaluating()`. `preprocessing` is how images
    become the input, where the format says so. Without `has_batch_axis`, `native` takes one bare
    sample; `forward` takes a batch either way.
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

    @property
    def input_shapes(self) -> list[Shape]:
        return list(self.graph.inputs.values())

    @property
    def output_shapes(self) -> list[Shape]:
        shapes = self.graph.inputs | {node.name: node.shape for node in self.graph.nodes}
        return [shapes[name] for name in self.graph.outputs]

    @property
    def blockers(self) -> dict[str, str]:
        """The layers that the graph cannot express, each with the reason."""
        nodes = self.graph.nodes
        return {node.name: node.op.reason for node in nodes if isinstance(node.op, Unsupported)}

    def _arrays(self, batch: Any) -> list[np.ndarray]:
        parts = batch if isinstance(batch, tuple | list) else [batch]
        return [np.array(to_numpy(part), np.float32) for part in parts[: len(self.graph.inputs)]]

    @plain_torch()
    def run(self, batch: Any) -> list[np.ndarray]:
        """The real model's outputs for any number of samples, given one array for each input."""
        arrays = self._arrays(batch)
        count = len(arrays[0])
        size = self.batch_size or count
        chunks = []
        for start in range(0, count, size):
            rows = np.arange(start, start + size).clip(max=count - 1)
            outputs = self.forward([array[rows] for array in arrays])
            pairs = zip(outputs, self.output_shapes, strict=True)
            chunks.append([_by_sample(output, size, shape) for output, shape in pairs])
        return [np.concatenate(parts)[:count] for parts in zip(*chunks, strict=True)]

    @plain_torch()
    def verify(self, batch: Any) -> None:
        """Raise unless the graph gives what the real model gives on these samples."""
        if self.blockers:
            raise UnsupportedError(self.blockers)
        ours = self._run_graph(batch)
        # A value on the edge of a step may fall to either side, and later layers amplify that.
        nudges = (-_NUDGE, _NUDGE) if any(map(rounds, self.graph.nodes)) else ()
        nudged = [self._run_graph(batch, nudge) for nudge in nudges]
        outputs = zip(self.graph.outputs, self.run(batch), ours, *nudged, strict=True)
        for name, wanted, found, *others in outputs:
            if not np.isfinite(wanted).all():
                raise NeuroDeployError(
                    f"The model's output '{name}' holds NaN or infinity. Check its weights, and "
                    "the range of the data."
                )
            error, largest = np.abs(found - wanted).max(), np.abs(wanted).max()
            slack = 2 * sum(np.abs(other - found).max() for other in others)
            if not error <= _TOLERANCE * largest + slack + 1e-6:
                raise NeuroDeployError(
                    f"The model's output '{name}' differs from that of the graph read from it, by "
                    f"{error:.3g} where values reach {largest:.3g}. The model must treat each "
                    "sample alone and the same way every time: no randomness, state or mixing "
                    "across the batch."
                )

    def _run_graph(self, batch: Any, nudge: float = 0) -> list[np.ndarray]:
        def observe(node: Node, arguments: list[torch.Tensor]) -> None:
            if rounds(node):
                arguments[0] = arguments[0] * (1 + nudge)

        with torch.inference_mode():
            inputs = [torch.from_numpy(x) for x in self._arrays(batch)]
            return [x.numpy() for x in self.graph.run(torch, inputs, observe)]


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
