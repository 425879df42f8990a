"""Lava processes and their wires as plain data, which can be checked where Lava is absent."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from .core import Conv, Layer, Shape, symmetric_form
from .limits import GRADED_BITS
from .plan import Plan

SYNAPSES = "Conv", "Dense", "Sparse", "DelaySparse"


@dataclass(eq=False)
class Part:
    """One process, which serves `layer`. `on_lava.parts` knows the class for each `kind`.

    `options` go to that class. `watched` tells our CPU models what to check.
    """

    kind: str
    layer: str
    options: dict[str, Any]
    watched: dict[str, Any] = field(default_factory=dict)


Port = tuple[Part, str]


def lava_shape(shape: Shape) -> tuple[int, ...]:
    """Width, height, channel. A dense layer's neurons have one axis, as its synapses have."""
    return shape[::-1] if prod(shape[1:]) > 1 else shape[:1]


class Netlist:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.parts: list[Part] = []
        self.wires: list[tuple[Port, Port]] = []

    def add(self, kind: str, owner: Layer | str, /, **options: Any) -> Part:
        self.parts.append(Part(kind, owner if isinstance(owner, str) else owner.name, options))
        return self.parts[-1]

    def connect(self, sources: Iterable[Port], target: Port) -> None:
        self.wires += [(source, target) for source in sources]

    def chain(self, source: Port, *parts: Part) -> Port:
        """Lead a port through synapses and neurons, and return the last one's output."""
        for part in parts:
            inward, outward = ("s_in", "a_out") if part.kind in SYNAPSES else ("a_in", "s_out")
            self.connect([source], (part, inward))
            source = part, outward
        return source

    def add_sparse(
        self,
        layer: Layer | str,
        weights: sparse.csr_matrix,
        exponent: int,
        graded: bool,
        lag: int = 0,
    ) -> Part:
        doubled = 2 * weights.astype(np.int32)
        doubled.eliminate_zeros()
        options = _doubled_weight_options(exponent, graded)
        if not lag:
            return self.add("Sparse", layer, weights=doubled, **options)
        return self.add("DelaySparse", layer, weights=doubled, max_delay=lag, **options)

    def add_conv(self, layer: Layer, conv: Conv, exponent: int, seen: Shape, bits: int) -> Part:
        """`bits` is the width of the messages that it takes, or 0 for binary spikes."""
        if conv.is_dense(seen):
            rows = conv.weight.transpose(0, 3, 2, 1).reshape(-1, prod(seen))
            options = _doubled_weight_options(exponent, bits > 0)
            return self.add("Dense", layer, weights=2 * rows.astype(np.int16), **options)
        window, taps = symmetric_form(conv.window, seen)
        weight = np.zeros((*conv.weight.shape[:2], *window.kernel), np.int32)
        # As in Intel's runs, where weights are even and have no exponent.
        doubled = int(exponent > 0)
        weight[:, :, taps[0], taps[1]] = conv.weight.astype(np.int32) << doubled
        return self.add(
            "Conv",
            layer,
            weight=weight[:, :, ::-1, ::-1].transpose(0, 3, 2, 1),
            weight_exp=exponent - doubled,
            input_shape=seen[::-1],
            padding=window.padding[::2][::-1],
            stride=window.stride[::-1],
            dilation=window.dilation[::-1],
            groups=conv.groups,
            num_message_bits=bits,
        )


def _doubled_weight_options(exponent: int, graded: bool) -> dict[str, Any]:
    """Lava's weights of mixed sign are even numbers, so ours go in doubled."""
    return {"weight_exp": exponent - 1, "num_message_bits": GRADED_BITS * graded}
