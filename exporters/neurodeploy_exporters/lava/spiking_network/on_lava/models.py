"""CPU models for stock processes: equal to Lava's own, but quicker or safe from its faults."""

from collections import deque
from typing import Any

import numpy as np
from lava.magma.core.model.py.type import LavaPyType
from lava.proc.conv.models import PyConvModelFixed
from lava.proc.dense.models import PyDenseModelBitAcc
from lava.proc.lif.models import PyLifResetModelBitAcc
from lava.proc.sparse.models import PyDelaySparseModelBitAcc, PySparseModelBitAcc

from ..core import DECAY_UNIT, INPUT_GAIN, STATE_LIMIT, RangeError, Window
from .silence import receive, send

EXACT_IN_FLOAT32 = 1 << 24


class CheckedLif(PyLifResetModelBitAcc):
    """Lava's LIF, which would wrap `u` and saturate `v` without a word, with a range check."""

    def scale_bias(self) -> None:
        if not self.isbiasscaled:
            super().scale_bias()

    def subthr_dynamics(self, activation_in: np.ndarray) -> None:
        timer = self.proc_params["timer"]
        step = timer.step(self.time_step)
        terms = activation_in, self.u, self.v, self.effective_bias
        if step is None and not any(each.any() for each in terms):
            return
        if step is not None:
            in_v = self.proc_params["resets_to_zero"]
            kept, decay = (self.v, self.dv) if in_v else (self.u, self.du + self.ds_offset)
            if decay:
                kept = np.trunc(kept * (1 - decay / DECAY_UNIT))
            current = activation_in.astype(np.int64) * INPUT_GAIN
            potential = kept + current + (INPUT_GAIN * timer.hold if step < timer.intake else 0)
            wraps = in_v and np.abs(current).max() >= STATE_LIMIT
            if wraps or np.abs(potential).max() >= timer.limit:
                raise RangeError(timer.layer)
        super().subthr_dynamics(activation_in)


def suits_lavas_conv(options: dict[str, Any]) -> bool:
    """Lava's model keeps its geometry in 8 bits, and adds the padding to the input's size there."""
    sides = np.add(options["input_shape"][:2], np.multiply(2, options["padding"]))
    channels = options["weight"].shape[0], options["input_shape"][2]
    return options["weight_exp"] >= 0 and max(*sides, *channels) <= np.iinfo(np.int8).max


class MendedConv(PyConvModelFixed):
    """Lava's own convolution, with room for its geometry, and with the exponent that it ignores."""

    kernel_size: np.ndarray = LavaPyType(np.ndarray, np.int32)
    stride: np.ndarray = LavaPyType(np.ndarray, np.int32)
    padding: np.ndarray = LavaPyType(np.ndarray, np.int32)
    dilation: np.ndarray = LavaPyType(np.ndarray, np.int32)
    groups: np.ndarray = LavaPyType(np.ndarray, np.int32)

    def clamp_precision(self, x: np.ndarray) -> np.ndarray:
        return _scaled(x.astype(np.int64), int(self.weight_exp[0]))


class FastConv(MendedConv):
    """Uses matrix products."""

    a_buf: np.ndarray
    taps: np.ndarray | None = None
    current: np.ndarray | None = None

    def run_spk(self) -> None:
        send(self.a_out, self.current)
        spikes = _receive(self)
        self.current = None if spikes is None else self.convolve(spikes)

    def convolve(self, spikes: np.ndarray) -> np.ndarray:
        groups = int(self.groups[0])
        if self.taps is None:
            flipped = self.weight[:, ::-1, ::-1].astype(np.float64)
            grouped = flipped.reshape(groups, len(flipped) // groups, -1, flipped.shape[-1])
            self.worst = np.abs(grouped).sum(axis=(2, 3)).max()
            self.taps = np.ascontiguousarray(grouped.transpose(2, 0, 3, 1), np.float32)
            sizes = (self.kernel_size, self.stride, self.padding.repeat(2), self.dilation)
            self.window = Window(*(tuple(each.tolist()) for each in sizes))
        exact = self.worst * np.abs(spikes).max() < EXACT_IN_FLOAT32
        margins = [*((each, each) for each in self.padding), (0, 0)]
        padded = np.pad(spikes.astype(np.float32 if exact else np.float64), margins)
        total = 0
        for weight, view in zip(
            self.taps, self.window.taps(padded.transpose(2, 0, 1)), strict=True
        ):
            seen = view.transpose(1, 2, 0)
            if weight.shape[1:] == (1, 1):
                total += seen * weight.ravel()
            else:
                seen = seen.reshape(-1, groups, weight.shape[1]).swapaxes(0, 1)
                total += (seen @ weight).swapaxes(0, 1)
        return self.clamp_precision(np.reshape(total, self.a_buf.shape))


class WideDense(PyDenseModelBitAcc):
    """Our weights go in doubled, so a sum of graded spikes may take 33 bits."""

    weights: np.ndarray = LavaPyType(np.ndarray, np.int64)


def _scaled(total: np.ndarray, exponent: int) -> np.ndarray:
    return (total << exponent if exponent > 0 else total >> -exponent).astype(np.int32)


def _receive(model: Any) -> np.ndarray | None:
    spikes = receive(model.s_in)
    return spikes if spikes is None or model.num_message_bits.item() else spikes.astype(bool)


def _sparse_current(model: Any) -> np.ndarray | None:
    """For even weights within 9 bits, which Lava's clipping and rounding leave alone."""
    spikes, exponent = _receive(model), model.proc_params["weight_exp"]
    return None if spikes is None else _scaled(model.weights @ spikes.astype(np.int64), exponent)


class FastSparse(PySparseModelBitAcc):
    current: np.ndarray | None = None

    def run_spk(self) -> None:
        send(self.a_out, self.current)
        self.current = _sparse_current(self)


class FastDelaySparse(PyDelaySparseModelBitAcc):
    """For one delay on all synapses, of any length. Lava's rebuilds its matrix in every step."""

    def __init__(self, proc_params: Any) -> None:
        super().__init__(proc_params)
        self.under_way: deque[np.ndarray | None] = deque()

    def run_spk(self) -> None:
        due = len(self.under_way) > self.proc_params["max_delay"]
        send(self.a_out, self.under_way.popleft() if due else None)
        self.under_way.append(_sparse_current(self))
