"""Folds the graph of a whole sequence into that of one frame.

Each element of each tensor gets a stamp: which value of the frame's graph it is, and in which
frame. Rearrangements only move stamps. Every other operation must do the same in each frame, to
values of that frame or earlier ones, and then goes into the frame's graph once.
"""

import hashlib
import pickle
from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

import numpy as np

from neurodeploy_sim.core.errors import UnsupportedError
from neurodeploy_sim.core.graph import (
    Affine,
    Function,
    Gather,
    Graph,
    Lookup,
    Node,
    Reshape,
    Softmax,
)
from neurodeploy_sim.core.sequences import Sequences

from ..builder import Builder, Shape, Value, compact, positions
from ..ops import Convolution, Keep, MatrixMultiply, MaxPooling, Normalisation, SumPooling
from .cells import Cell, Scan
from .unrolling import layer_names

_LOOKS_AHEAD = (
    "it does not treat each frame alike, or it needs later frames; pad a convolution over time on "
    "the left alone"
)
_ALL_AT_ONCE = "it reads many frames at once, in a way that is neither a convolution nor a sum"
_BACKWARDS = "it is bidirectional or reversed, so it needs the last frame before it can start"
_SKIPS = "it does not get one step in each frame, from the first frame on"


class Pattern(NamedTuple):
    """What rows of stamps have in common: each column's slot (-1: zero) and its delay.

    `times` has each row's frame, and -1 for a row that is unlike the others.
    """

    slots: np.ndarray
    delays: np.ndarray
    times: np.ndarray


def _digest(key: Any) -> bytes:
    return hashlib.sha256(pickle.dumps(key)).digest()


class _Folding:
    """A stamp is 1 + frame + frames x slot, 0 for padding, or negative for one of the `faults`."""

    def __init__(self, graph: Graph, frames: int) -> None:
        self.builder, self.frames, self.layers = Builder(), frames, layer_names(graph)
        self.values: list[Value] = []
        self.starts = [0]
        self.faults: list[dict[str, str]] = []
        self.pasts: dict[tuple[str, int], Value] = {}
        self.keeps: list[Value] = []
        self.made: dict[bytes, Any] = {}
        self.sums = False

    def once(self, key: Any, make: Callable[[], Any]) -> Any:
        """A loop in Python repeats its operations for each frame, and they fold into one."""
        digest = _digest(key)
        if digest not in self.made:
            self.made[digest] = make()
        return self.made[digest]

    def slots_of(self, value: Value) -> np.ndarray:
        self.values.append(value)
        self.starts.append(self.starts[-1] + value.size)
        return np.arange(self.starts[-2], self.starts[-1])

    def stamps(self, slots: np.ndarray, times: np.ndarray) -> np.ndarray:
        return np.where((slots >= 0) & (times >= 0), 1 + times + self.frames * slots, 0)

    def times(self, stamps: np.ndarray) -> np.ndarray:
        return np.where(stamps > 0, (stamps - 1) % self.frames, -1)

    def fault(self, name: str, reason: str, *operands: np.ndarray) -> int:
        """The stamp of values that no frame can compute. An earlier fault is the cause."""
        if (earlier := min((each.min() for each in operands), default=0)) < 0:
            return int(earlier)
        self.faults.append({name.partition("#")[0]: reason})
        return -len(self.faults)

    def refuse(self, name: str, reason: str, *operands: np.ndarray) -> UnsupportedError:
        stamp = self.fault(name, reason, *operands)
        return UnsupportedError(self.faults[-1 - stamp], "streamed")

    def pattern(self, name: str, rows: np.ndarray) -> Pattern:
        own = self.times(rows)
        times, sound = own.max(axis=1), rows.min(axis=1) >= 0
        model = np.lexsort((times, (rows > 0).sum(axis=1), sound))[-1]
        if not sound[model] or times[model] < 0:
            raise self.refuse(name, _LOOKS_AHEAD, rows)
        slots = (rows[model] - 1) // self.frames
        delays = (times[model] - own[model]) * (slots >= 0)
        if len(rows) == 1 and delays.any():
            raise self.refuse(name, _ALL_AT_ONCE)
        alike = (rows == self.stamps(slots, times[:, None] - delays)).all(axis=1)
        return Pattern(slots, delays, np.where(alike, times, -1))

    def keep(self, value: Value, past: Value, delay: int) -> None:
        self.pasts[value.name, delay] = past
        self.builder.begin(past.name)
        self.keeps.append(value.then(Keep(past.shape[1:], past.name, delay), past.shape))

    def earlier(self, value: Value, delay: int) -> Value:
        if delay and (value.name, delay) not in self.pasts:
            shape = self.builder.value(value.name).shape[1:]
            self.keep(value, self.builder.input(f"{value.name}@{delay}", shape), delay)
        return self.pasts[value.name, delay] if delay else value

    def operand(self, name: str, slots: np.ndarray, delays: np.ndarray, shape: Any = None) -> Value:
        """The tensor of these slots. Without a `shape`, a whole value keeps its own."""

        def make() -> Value:
            owners, index = (
                np.searchsorted(self.starts, slots, "right") - 1,
                np.full(len(slots), -1),
            )
            parts: list[Value] = []
            for owner, delay in np.unique(np.stack([owners, delays], 1)[slots >= 0], axis=0):
                here = (owners == owner) & (delays == delay)
                index[here] = slots[here] - self.starts[owner] + sum(x.size for x in parts)
                parts.append(self.earlier(self.values[owner], int(delay)))
            if not parts:
                raise self.refuse(name, _LOOKS_AHEAD)
            whole = np.array_equal(index, np.arange(parts[0].size))
            self.builder.begin(name)
            wanted = shape or (parts[0].shape if whole else (1, len(slots)))
            return self.builder.gather(parts, index.reshape(wanted))

        return self.once((slots.tolist(), delays.tolist(), shape), make)

    def result(self, node: Node, key: Any, make: Callable[[], Value]) -> np.ndarray:
        def named() -> np.ndarray:
            self.builder.begin(node.name)
            self.builder.end(value := make())
            return self.slots_of(value)

        return self.once(key, named)

    def by_frame(self, name: str, operands: Sequence[np.ndarray]) -> tuple[np.ndarray, Pattern]:
        """The places of the operands' elements, a row for each frame, and what the rows share."""
        flat = np.stack([each.ravel() for each in operands])
        times = np.where(flat.min(axis=0) < 0, -1, self.times(flat).max(axis=0))
        counts = np.bincount(times + 1, minlength=2)[1:]
        if not counts.any():
            raise self.refuse(name, _LOOKS_AHEAD, flat)
        order = np.argsort(times, kind="stable")
        places = order[np.append(counts == counts.max(), False)[times[order]]]
        places = places.reshape(-1, counts.max())
        return places, self.pattern(name, np.hstack([each[places] for each in flat]))

    def elementwise(self, node: Node, operands: list[np.ndarray]) -> np.ndarray:
        op, axis = node.op, getattr(node.op, "axis", -1)
        operands = [np.moveaxis(np.atleast_1d(each), axis, -1) for each in operands]
        places, found = self.by_frame(node.name, operands)
        shape: Shape | None = None
        if isinstance(op, Softmax | Normalisation):
            if np.ptp(self.times(operands[0]), axis=-1).any():
                kind = type(op).__name__.lower()
                raise self.refuse(node.name, f"it is a {kind} over time", *operands)
            op = replace(op, axis=-1) if isinstance(op, Softmax) else op
            shape = 1, -1, operands[0].shape[-1]
        values = []
        parts = (np.split(each, len(operands)) for each in found[:2])
        for slots, delays in zip(*parts, strict=True):
            values.append(self.operand(node.name + "#frame", slots, delays, shape))
            shape = values[0].shape

        def of_frame(constant: np.ndarray) -> np.ndarray:
            rows = np.broadcast_to(constant, node.shape).ravel()[places[found.times >= 0]]
            if (rows != rows[0]).any():
                raise self.refuse(node.name, "its constants change from frame to frame")
            return compact(rows[0].reshape(values[0].shape))

        if isinstance(op, Affine):
            op = Affine(of_frame(op.scale), of_frame(op.shift))
        elif isinstance(op, Function):
            op = Function(op.name, tuple(map(of_frame, op.parameters)))
        key = op, [each.name for each in values]
        slots = self.result(node, key, lambda: self.builder.add(op, values, values[0].shape))
        result = np.zeros(operands[0].shape, np.int64)
        result.reshape(-1)[places] = self.stamps(slots, found.times[:, None])
        result[result == 0] = self.fault(node.name, _LOOKS_AHEAD, *operands)
        return np.moveaxis(result, -1, axis).reshape(node.shape)

    def looked_up(self, node: Node, ids: np.ndarray) -> np.ndarray:
        places, found = self.by_frame(node.name, [ids])
        value, row = self.operand(node.name + "#frame", *found[:2]), node.op.table.shape[1:]
        key = node.op, value.name
        slots = self.result(node, key, lambda: value.then(node.op, value.shape + row))
        result = np.zeros((ids.size, prod(row)), np.int64)
        result[places] = self.stamps(slots, found.times[:, None]).reshape(*places.shape, -1)
        result[result == 0] = self.fault(node.name, _LOOKS_AHEAD, ids)
        return result.reshape(node.shape)

    def windowed(self, node: Node, x: np.ndarray) -> np.ndarray:
        """A convolution or a pool. Its taps along time become delays."""
        op, window, times = node.op, node.op.window, self.times(x)
        latest = [times.max(axis=others) for others in ((0, 2), (0, 1))]
        axis = int(len(set(latest[1]) - {-1}) > 1)
        along = _only(window, axis)
        taps = np.stack(list(along.taps(along.pad(x))), axis=-1)
        patches = np.moveaxis(np.moveaxis(taps, 1 + axis, 0), -1, 2 + axis)
        rows, shape = patches.reshape(len(patches), -1), (1, *patches.shape[1:])
        op = replace(op, window=_without(window, axis))
        size = (1, node.shape[0], *op.window.output_size(*shape[2:]))
        if isinstance(op, SumPooling) and len(rows) == 1 and shape[2 + axis] == self.frames:
            return self.summed(node, patches[0], axis)
        found = self.pattern(node.name, rows)
        if (found.slots.reshape(shape).max(axis=(0, 1, 3 - axis)) < 0).any():
            raise self.refuse(node.name, "it reaches further back than the sequences are long")
        if isinstance(op, MaxPooling) and any(along.padding):
            raise self.refuse(node.name, "it is a max-pool that is padded in time")
        if isinstance(op, Convolution):
            op = replace(op, macs=op.macs // len(rows))
        value = self.operand(node.name + "#frame", *found[:2], shape)
        slots = self.result(node, (op, value.name), lambda: value.then(op, size))
        result = self.stamps(slots, found.times[:, None])
        result[result == 0] = self.fault(node.name, _LOOKS_AHEAD, x)
        return np.concatenate(result.reshape(-1, *size[1:]), axis=1 + axis)

    def summed(self, node: Node, x: np.ndarray, axis: int) -> np.ndarray:
        """A sum over the whole sequence is a running one, of which the last value counts."""
        rows = np.moveaxis(x, 1 + axis, 0).reshape(self.frames, -1)
        found = self.pattern(node.name, rows)
        if not np.array_equal(np.sort(found.times), np.arange(self.frames)):
            raise self.refuse(node.name, _SKIPS, rows)
        value = self.operand(node.name + "#frame", *found[:2], (1, *x.take([0], 1 + axis).shape))
        window = _only(node.op.window, 1 - axis)
        past, self.sums = self.builder.input(f"{node.name}@1", node.shape), True
        self.builder.begin(node.name)
        if value.shape != past.shape or window.kernel != (1, 1):
            value = value.then(SumPooling(window), past.shape)
        self.builder.end(total := past + value)
        self.keep(total, past, 1)
        return self.stamps(self.slots_of(total), np.array(self.frames - 1)).reshape(node.shape)

    def scanned(self, node: Node, x: np.ndarray, given: list[np.ndarray]) -> np.ndarray:
        cell, starts, name = node.op.cell, node.op.starts(given), self.layers[node.name]
        found = self.pattern(name, x.reshape(len(x), -1))
        first, steps = found.times[0], np.diff(found.times)
        if found.times.min() < 0 or (steps != 1).any():
            backwards = found.times.min() >= 0 and (steps == -1).all()
            raise self.refuse(name, _BACKWARDS if backwards else _SKIPS, x)
        value = self.operand(f"{name}.x", *found[:2], x.shape[1:])

        key = _digest((cell, value.name))
        if first:  # A cell that a loop calls again must go on from where its last call left off.
            slots = self.made.get(key, ())
            left = [self.stamps(each, first - 1) for each in slots]
            if not left or not all(map(np.array_equal, starts, left)):
                raise self.refuse(name, _SKIPS)
        elif any(each.any() for each in given):
            raise self.refuse(name, "its first state depends on the input")
        else:
            slots = self.made[key] = self.cell(name, cell, value, starts)
        return self.stamps(np.hstack(slots), found.times[:, None, None])

    def cell(self, name: str, cell: Cell, x: Value, starts: list[np.ndarray]) -> list[np.ndarray]:
        """The states' slots. What is kept counts from the first state, since it starts at zero."""
        pairs = zip("hc", starts, strict=False)
        pasts = [self.builder.input(f"{name}.{letter}@1", (s.size,)) for letter, s in pairs]
        old = [past.reshape(s.shape) + s for past, s in zip(pasts, starts, strict=True)]
        new = cell.step(name, x, old)
        for each, past, start in zip(new, pasts, starts, strict=True):
            self.keep((each - start).reshape(past.shape), past, 1)
        return [self.slots_of(each).reshape(each.shape) for each in new]

    def place(self, node: Node, operands: list[np.ndarray]) -> np.ndarray:
        if isinstance(node.op, Gather | Reshape):
            return node.op.apply(np, *(each[None] for each in operands))[0]
        if isinstance(node.op, Scan):
            return self.scanned(node, operands[0], operands[1:])
        if isinstance(node.op, Lookup):
            return self.looked_up(node, operands[0])
        if isinstance(node.op, MatrixMultiply):
            raise self.refuse(node.name, "it is a matrix product of two tensors")
        if isinstance(node.op, Convolution | SumPooling | MaxPooling):
            return self.windowed(node, operands[0])
        return self.elementwise(node, operands)

    def output(self, name: str, x: np.ndarray) -> tuple[Value, int | None]:
        """A frame's part of an output, and its time axis. None if it is the last frame's alone."""
        times, every = self.times(x), np.arange(self.frames)
        axes = [axis for axis, size in enumerate(x.shape) if size == self.frames]
        for axis in [None] if (times == self.frames - 1).all() else axes:
            rows = x[None] if axis is None else np.moveaxis(x, axis, 0)
            found = self.pattern(name, rows.reshape(len(rows), -1))
            if axis is None or np.array_equal(found.times, every):
                return self.operand(name + "#frame", *found[:2], (1, *rows.shape[1:])), axis
        reason = "this output has neither one answer for each frame, nor one after the last"
        raise self.refuse(name, reason, x)


def _at(pair: tuple[int, int], axis: int, value: int) -> tuple[int, int]:
    return (pair[0], value) if axis else (value, pair[1])


def _without(window: Any, axis: int) -> Any:
    """The window for taps that have been laid side by side along `axis`."""
    padding = (*window.padding[:2], 0, 0) if axis else (0, 0, *window.padding[2:])
    stride, dilation = (_at(each, axis, 1) for each in (window.stride, window.dilation))
    return replace(window, stride=stride, padding=padding, dilation=dilation)


def _only(window: Any, axis: int) -> Any:
    return replace(_without(window, 1 - axis), kernel=_at(window.kernel, 1 - axis, 1))


def folded(graph: Graph, axis: int, states: Sequence[str] = ()) -> tuple[Graph, Sequences]:
    """`axis` is time's in one sample of each input. The inputs called `states` are zero."""
    shapes = {name: shape for name, shape in graph.inputs.items() if name not in states}
    frames = next(iter(shapes.values()))[axis]
    folding = _Folding(graph, frames)
    stamps = {name: np.zeros(graph.inputs[name], np.int64) for name in states}
    for name, shape in shapes.items():
        if shape[axis : axis + 1] != (frames,):
            raise folding.refuse(name, f"this input does not have the {frames} frames of the first")
        frame = shape[:axis] + shape[axis + 1 :]
        slots = folding.slots_of(folding.builder.input(name, frame))
        rows = folding.stamps(slots, positions((frames, 1)))
        stamps[name] = np.moveaxis(rows.reshape(frames, *frame), 0, axis)
    for node in graph.nodes:
        stamps[node.name] = folding.place(node, [stamps[name] for name in node.inputs])
    outputs, axes = zip(*(folding.output(x, stamps[x]) for x in graph.outputs), strict=True)
    results = [*outputs, *folding.keeps]
    frame_graph = folding.builder.finish(results, [each.name for each in results])
    # What follows the last frame alone costs the source model once a sequence.
    places = zip(frame_graph.outputs, [*axes, *folding.keeps], strict=True)
    every_frame = frame_graph.upstream(name for name, place in places if place is not None)
    always = {node.name for node in every_frame}
    nodes = tuple(
        replace(x, op=replace(x.op, macs=x.op.macs // frames))
        if isinstance(x.op, Convolution) and x.name not in always
        else x
        for x in frame_graph.nodes
    )
    layout = Sequences(axis, axes, frames, folding.sums)
    return Graph(frame_graph.inputs, nodes, frame_graph.outputs[: len(outputs)]), layout
