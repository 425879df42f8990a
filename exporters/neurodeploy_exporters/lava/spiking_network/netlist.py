"""Lava processes and their wires as plain data, which can be checked where Lava is absent."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from .core import Conv, Layer, Shape, symmetric_form
from .plan import Plan

GRADED_BITS = 24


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


class Netlist:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.parts: list[Part] = []
        self.wires: list[tuple[Port, Port]] = []

    def add(self, kind: str, owner: Layer, /, **options: Any) -> Part:
        self.parts.append(Part(kind, owner.name, options))
        return self.parts[-1]

    def connect(self, sources: Iterable[Port], target: Port) -> None:
        self.wires += [(source, target) for source in sources]

    def add_sparse(
        self, layer: Layer, weights: sparse.csr_matrix, exponent: int, graded: bool, lag: int = 0
    ) -> Part:
        doubled = 2 * weights.astype(np.int32)
        doubled.eliminate_zeros()
        options = _doubled_weight_options(exponent, graded)
        if not lag:
            return self.add("Sparse", layer, weights=doubled, **options)
        return self.add("DelaySparse", layer, weights=doubled, max_delay=lag, **options)

    def add_conv(self, layer: Layer, conv: Conv, exponent: int, seen: Shape, graded: bool) -> Part:
        if conv.is_dense(seen):
            rows = conv.weight.transpose(0, 3, 2, 1).reshape(-1, prod(seen))
            options = _doubled_weight_options(exponent, graded)
            return self.add("Dense", layer, weights=2 * rows.astype(np.int16), **options)
        window, taps = symmetric_form(conv.window, seen)
        weight = np.zeros((*conv.weight.shape[:2], *window.kernel), np.int32)
        weight[:, :, taps[0], taps[1]] = conv.weight
        return self.add(
            "Conv",
            layer,
            weight=weight[:, :, ::-1, ::-1].transpose(0, 3, 2, 1),
            weight_exp=exponent,
            input_shape=seen[::-1],
            padding=window.padding[::2][::-1],
            stride=window.stride[::-1],
            dilation=window.dilation[::-1],
            groups=conv.groups,
            num_message_bits=GRADED_BITS * graded,
        )


def _doubled_weight_options(exponent: int, graded: bool) -> dict[str, Any]:
    """Lava's weights of mixed sign are even numbers, so ours go in doubled."""
    return {"weight_exp": exponent - 1, "num_message_bits": GRADED_BITS * graded}
