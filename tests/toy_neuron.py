"""A neuron that the product knows nothing of: all that adding one takes."""

from dataclasses import dataclass

import numpy as np

from neurodeploy_sim.core.neurons import Neuron


@dataclass(frozen=True, eq=False)
class Adaptive(Neuron):
    """Each spike raises its threshold by `step`."""

    threshold: int
    step: np.ndarray

    variables = ("potential", "raised")
    arithmetic = 4, 0

    def fire(self, state, elapsed):
        fired = state["potential"] > self.threshold + state["raised"]
        state["potential"] -= (self.threshold + state["raised"]) * fired
        state["raised"] += self.step * fired
        return fired.astype(np.int8)
