"""A lowered recurrent model over runs of frames, so that gradients pass from frame to frame."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass

import numpy as np
import torch

from ..lowering.model import Population, past_of
from ..lowering.rates import Hook, RateModel, Values
from .samples import Samples

LASTING = 0.5
"""The share of a squared rounding error that is the same from frame to frame, and so adds up."""


@dataclass(frozen=True, eq=False)
class Runs:
    """Samples of (frames, ...) for each input and state. Only the first frame's states are used.

    A model that `answers_last` is judged by its outputs after the last frame.
    """

    samples: Samples
    answers_last: bool

    @property
    def length(self) -> int:
        return self.samples.arrays[0].shape[1]

    @property
    def answers(self) -> int:
        return 1 if self.answers_last else self.length


class ClosedLoop(RateModel):
    """Its samples are `Runs`. A hook sees each frame, and the values are those of the answers."""

    def __init__(self, model: RateModel, runs: Runs) -> None:
        vars(self).update(vars(copy(model)))
        self.runs = runs

    def arranged(self, batch: Sequence[np.ndarray]) -> Values:
        return super().arranged([np.concatenate(each.swapaxes(0, 1)) for each in batch])

    def forward(self, inputs: Values, hook: Hook | None = None) -> Values:
        split = {name: each.chunk(self.runs.length) for name, each in inputs.items()}
        frames: list[Values] = []
        lasting: Values = {}

        def watch(
            each: Population, currents: list[torch.Tensor], value: torch.Tensor
        ) -> torch.Tensor:
            """The hook also gets a zero that is added in every frame: an error that stays."""
            assert hook
            if each.name not in lasting:
                zero = torch.zeros_like(value, requires_grad=True)
                lasting[each.name] = LASTING**0.5 * hook(each, [x.detach() for x in currents], zero)
            return hook(each, currents, value) + lasting[each.name]

        for frame in range(self.runs.length):
            given = {name: parts[frame] for name, parts in split.items()}
            for name, delay in self.lowered.pasts:
                if delay <= frame:
                    given[past_of(name, delay)] = frames[-delay][name]
            frames.append(super().forward(given, hook and watch))
        answers = frames[-self.runs.answers :]
        return {name: torch.cat([x[name] for x in answers]) for name in self.lowered.tail.inputs}
