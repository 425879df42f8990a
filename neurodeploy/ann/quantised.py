"""What the readers of quantised models share. Their graphs compute on real values."""

from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
import torch

from neurodeploy.data.integers import Integers

from .builder import Inexpressible, Value, compact, constant

FEW_LEVELS = 16
"""With no more levels than this, rounding is part of the activation, and not noise."""


@dataclass(frozen=True, eq=False)
class Quantiser:
    """Rounds to whole steps, from `low` to `high`. `without_quantisers` takes it out again.

    Without a `step` it is dynamic: 8 bits span whatever values it gets.
    """

    step: np.ndarray | None = None
    low: Any = -np.inf
    high: Any = np.inf

    def step_for(self, x: torch.Tensor) -> torch.Tensor:
        if self.step is not None:
            return torch.from_numpy(self.step)
        largest = x.abs().amax(tuple(range(1, x.ndim)), keepdim=True)
        return largest.clamp(min=1e-30) / 127

    def apply(self, xp: ModuleType, x: torch.Tensor) -> torch.Tensor:
        step = self.step_for(x)
        return ((x / step).round() * step).clip(*map(torch.as_tensor, (self.low, self.high)))


@dataclass(frozen=True, eq=False)
class Quantised(Value):
    """The integers `real / scale + zero`. Dequantising them leaves no arithmetic in the graph."""

    real: Value
    scale: Any
    zero: Any
    dtype: Any

    @classmethod
    def of(cls, real: Value, scale: Any, zero: Any, dtype: Any) -> "Quantised":
        x = real.affine(1 / scale, zero)
        return cls(x.builder, x.name, x.shape, real, scale, zero, dtype)

    @classmethod
    def as_input(cls, x: Value, own: Integers) -> "Quantised":
        scale, zero, limits = np.float32(own.scale), np.float32(own.zero_point), np.iinfo(own.dtype)
        real = fake_quantise(x, scale, zero, limits.min, limits.max)
        return cls.of(real, scale, zero, np.dtype(own.dtype))

    @property
    def core(self) -> Value:
        return self.real.core

    def reshape(self, shape: Sequence[int]) -> Value:
        return Value(self.builder, self.name, self.shape).reshape(shape)


def along(values: Any, axis: int, ndim: int) -> np.ndarray:
    """Scales or zero points, one in all or one for each place on `axis`, ready to broadcast."""
    array = np.asarray(0 if values is None else constant(values)).astype(np.float32)
    return array.reshape(() if array.size == 1 else (-1,) + (1,) * (ndim - 1 - axis % ndim))


def fake_quantise(x: Value, scale: Any, zero: Any, least: int, most: int) -> Value:
    """The real values that are left after rounding to the integers from `least` to `most`."""
    if not (np.isfinite(scale) & (scale > 0)).all():
        raise Inexpressible("it quantises with a scale that is not above 0")
    low, high = least - zero, most - zero
    if most - least < FEW_LEVELS:
        return (x / scale).function("round").function("clip", low, high) * scale
    return x.then(Quantiser(compact(scale), compact(low * scale), compact(high * scale)))


def dequantise(x: Any, scale: Any, zero: Any) -> Any:
    if isinstance(x, Quantised):
        return x.real.affine(scale / x.scale, (x.zero - zero) * scale)
    return ((x if isinstance(x, Value) else x.astype(np.float32)) - zero) * scale
