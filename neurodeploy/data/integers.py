"""The integers that a quantised model takes or gives, and the real values that they stand for."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np

from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.samples import Batch, Names, raw_batches
from neurodeploy_sim.schema import validated

INTEGERS = "input_integers"
"""The key in `Network.metadata`."""


@dataclass(frozen=True)
class Integers:
    """An integer q of `dtype` stands for scale * (q - zero_point)."""

    dtype: Literal["int8", "uint8", "int16", "uint16"]
    scale: float
    zero_point: int

    def __post_init__(self) -> None:
        limits = np.iinfo(self.dtype)
        if not (0 < self.scale < np.inf and limits.min <= self.zero_point <= limits.max):
            raise NeuroDeployError(f"{self} is no valid quantisation.")

    def __str__(self) -> str:
        return f"{self.dtype} with a scale of {self.scale:.6g} and zero point {self.zero_point}"

    def dequantised(self, integers: np.ndarray) -> np.ndarray:
        return (integers.astype(np.float32) - self.zero_point) * np.float32(self.scale)

    def quantised(self, values: np.ndarray) -> np.ndarray:
        limits, steps = np.iinfo(self.dtype), np.rint(values / np.float32(self.scale))
        return (steps + self.zero_point).clip(limits.min, limits.max).astype(self.dtype)


ByInput = Sequence[Integers | None]
"""None for an input that takes real values. If all do, it may be empty."""


def record_of(integers: ByInput) -> dict[str, Any]:
    """For `Network.metadata`."""
    return {INTEGERS: [each and asdict(each) for each in integers]} if any(integers) else {}


def stored_integers(network: Network) -> ByInput:
    stored, what = network.metadata.get(INTEGERS, ()), "The network's record of its integer inputs"
    return [each and validated(each, Integers, what) for each in stored]


def real_batch(batch: Sequence[np.ndarray], integers: ByInput) -> Batch:
    """Dequantise the arrays that have their input's own type. Labels may follow the inputs."""
    pairs = zip(batch, integers, strict=False)
    real = [own.dequantised(x) if own and x.dtype == own.dtype else x for x, own in pairs]
    return (*real, *batch[len(real) :])


def quantised_batch(batch: Sequence[np.ndarray], integers: ByInput) -> Batch:
    return tuple(own.quantised(x) if own else x for x, own in zip(batch, integers, strict=True))


def real_values(data: Any, integers: ByInput, names: Names | None = None) -> Any:
    """The user's data, however it is held, with a quantised model's own integers dequantised."""
    if data is None or not any(integers):
        return data
    if hasattr(data, "dequantised"):  # Files do it themselves, ahead of their preprocessing.
        return data.dequantised(integers)
    return (real_batch(each, integers) for each in raw_batches(data, names=names))


def for_network(network: Network, data: Any) -> Any:
    names = [each.name for each in network.inputs]
    return real_values(data, stored_integers(network), lambda keys: names)
