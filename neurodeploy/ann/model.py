"""The user's model: its graph, and a way to run the real thing."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from neurodeploy_sim.errors import NeuroDeployError, UnsupportedError
from neurodeploy_sim.graph import Graph
from neurodeploy_sim.samples import to_numpy

from .builder import Shape
from .defaults import plain_torch
from .ops import Unsupported

Arrays = Sequence[np.ndarray]

_TOLERANCE = 1e-2
"""The share of an output's largest magnitude by which rounding, in float16 too, may move it."""


def first_line(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:300].rstrip(".")


@dataclass(frozen=True, eq=False)
class SourceModel:
    """A model as `open_model` reads it.

    `forward` is the model in its own framework, and takes exactly `batch_size` samples if that is
    set. `native` is what a benchmark should time: a float32 torch module on the CPU, or the path
    of an ONNX file. Call such a module only within `evaluating()`. `preprocessing` is how images
    become the input, where the format says so.
    """

    graph: Graph
    forward: Callable[[Arrays], Arrays]
    native: Any
    batch_size: int | None = None
    preprocessing: dict[str, Any] | None = None
    evaluating: Callable[[], AbstractContextManager[Any]] = nullcontext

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
        with torch.inference_mode():
            ours = self.graph.run(torch, [torch.from_numpy(x) for x in self._arrays(batch)])
        for name, found, wanted in zip(self.graph.outputs, ours, self.run(batch), strict=True):
            if not np.isfinite(wanted).all():
                raise NeuroDeployError(
                    f"The model's output '{name}' holds NaN or infinity. Check its weights, and "
                    "the range of the data."
                )
            error, largest = np.abs(found.numpy() - wanted).max(), np.abs(wanted).max()
            if not error <= _TOLERANCE * largest + 1e-6:
                raise NeuroDeployError(
                    f"The model's output '{name}' differs from that of the graph read from it, by "
                    f"{error:.3g} where values reach {largest:.3g}. The model must treat each "
                    "sample alone and the same way every time: no randomness, state or mixing "
                    "across the batch."
                )


def _by_sample(output: np.ndarray, count: int, shape: Shape) -> np.ndarray:
    if output.size == count * np.prod(shape):
        return output.reshape(count, *shape)
    if output.shape in (shape, (1, *shape)):  # A constant, such as a detector's anchors.
        return np.broadcast_to(output, (count, *shape))
    raise NeuroDeployError(
        f"The model returns shape {output.shape} for {count} samples, but {shape} for one. Each "
        "output must have the sample as its first axis."
    )


def resolve_shapes(
    declared: dict[str, tuple[int | None, ...]], example: Arrays | None
) -> list[Shape]:
    """Each input's shape without the batch axis: the file's, with free axes from the example."""
    if example is not None and len(example) < len(declared):
        raise NeuroDeployError(
            f"The model has {len(declared)} inputs ({', '.join(declared)}). Pass the data as a "
            "tuple of arrays."
        )
    shapes = []
    for number, (name, sizes) in enumerate(declared.items()):
        wanted = ", ".join(["samples", *("any" if size is None else str(size) for size in sizes)])
        if example is None:
            if None in sizes:
                raise NeuroDeployError(
                    f"The model's input '{name}' has shape ({wanted}). Pass sample data, or "
                    "--shape, to fix its size."
                )
            shapes.append(tuple(size for size in sizes if size is not None))
            continue
        given = tuple(example[number].shape)
        shape = given if given == sizes else given[1:]
        if not _fits(shape, sizes):
            moved = _fits(shape[-1:] + shape[:-1], sizes) or _fits(shape[1:] + shape[:1], sizes)
            hint = " Its axes are in another order: transpose it." if moved else ""
            raise NeuroDeployError(
                f"The data has shape {given}, but the model takes ({wanted}).{hint}"
            )
        shapes.append(shape)
    return shapes


def _fits(shape: Shape, sizes: tuple[int | None, ...]) -> bool:
    return len(shape) == len(sizes) and all(
        size in (None, given) for given, size in zip(shape, sizes, strict=True)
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
