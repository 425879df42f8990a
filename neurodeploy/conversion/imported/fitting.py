"""Integer versions of one network, fitted to samples and kept within the chip's range."""

from collections import defaultdict
from dataclasses import replace
from math import ceil, log2

import numpy as np

from neurodeploy.runtime.backends import engine_for
from neurodeploy_sim.core.errors import RangeError, UnsupportedError
from neurodeploy_sim.core.layers import Input
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.simulation import Run, join_runs, run_batches
from neurodeploy_sim.core.validation import CURRENT_LIMIT

from .activity import observe
from .layers import Scaling, integer_layer
from .rounding import GREATEST_MANTISSA
from .samples import Samples, joined

INPUT_LIMIT, INPUT_HEADROOM = 1 << 14, 8
MOST_HALVINGS = 12


def run(network: Network, samples: Samples, record: bool = False) -> Run:
    return join_runs(
        run_batches(network, engine_for(network, "cpu"), joined(samples), None, record)
    )


class Fitter:
    """`graded` says for each input whether it takes more than spikes."""

    def __init__(
        self, source: Network, samples: Samples, graded: list[bool], headroom: float
    ) -> None:
        self.source, self.samples, self.graded, self.headroom = source, samples, graded, headroom
        self.activity = observe(source, samples)

    def fit(self, scaling: Scaling, checked: Samples) -> tuple[Network, Run]:
        """A network, and its run on `checked`. What leaves the range there gets twice the room."""
        halvings: dict[str, int] = defaultdict(int)
        while True:
            network = self._build(scaling, halvings)
            try:
                return network, run(network, checked)
            except RangeError as error:
                halvings[name := error.args[0]] += 1
                if halvings[name] > MOST_HALVINGS:
                    reason = "it leaves the chip's range at any gain. Remove the extreme samples."
                    raise UnsupportedError({name: reason}, "quantised") from None

    def _build(self, scaling: Scaling, halvings: dict[str, int]) -> Network:
        source = self.source
        inputs = {
            each.name: self._input(index, 2 ** halvings[each.name]) if self.graded[index] else each
            for index, each in enumerate(source.inputs)
        }
        options = inputs, self.activity, scaling, self.headroom
        layers = (
            integer_layer(source, x, *options, 0.5 ** halvings[x.name]) for x in source.layers
        )
        return replace(source, inputs=tuple(inputs.values()), layers=tuple(layers))

    def _input(self, index: int, room: int) -> Input:
        source = self.source.inputs[index]
        fan_in = max(
            sum(
                c.weights.weight[0].size * c.pooled
                for c in x.connections
                if c.source == source.name
            )
            for x in self.source.layers
        )
        limit = min(max(CURRENT_LIMIT // 2 // GREATEST_MANTISSA // (fan_in or 1), 2), INPUT_LIMIT)
        peak = max(float(np.abs(sample[index]).max()) for sample in self.samples) or 1
        # A power of two keeps counts of events exact.
        scale = 2.0 ** ceil(log2(peak * room * INPUT_HEADROOM / limit))
        return replace(source, scale=scale, limit=limit)
