"""NIR's neuron nodes, and the fields that hold their parameters."""

from typing import Any

import numpy as np

from .parts import numbers

TIME_CONSTANTS = {
    "CubaLI": ("tau_syn", "tau_mem"),
    "CubaLIF": ("tau_syn", "tau_mem"),
    "LI": (None, "tau"),
    "LIF": (None, "tau"),
}
RESETTING = ("CubaLIF", "IF", "LIF")
NEURON_NODES = {*TIME_CONSTANTS, *RESETTING, "I", "Threshold"}
GAINS = {"tau": "r", "tau_mem": "r", "tau_syn": "w_in"}
"""The factor on the input of the equation that has this time constant."""

SLACK = 1e-5
"""Values that were meant to be equal may have been rounded to float32."""


def stage(fields: dict[str, Any], key: str) -> tuple[np.ndarray, np.ndarray]:
    """A time constant and its gain, in one shape. Both may be infinite."""
    gain = numbers(fields, GAINS[key], 1 if key == "tau_syn" else None, infinite=True)
    tau, gain = np.broadcast_arrays(numbers(fields, key, infinite=True), gain)
    return tau, gain


def takes_whole_input(tau: np.ndarray, gain: np.ndarray, dt: float) -> np.ndarray:
    """Where the gain is tau / dt, as snnTorch writes it. Both are infinite for a beta of 1."""
    return np.isclose(gain * dt, tau, rtol=SLACK, atol=0)
