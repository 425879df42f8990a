"""What an engine is asked for, and what it returns. All engines give the same answer."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from .encoding import Drive


@dataclass(frozen=True, eq=False)
class Request:
    """`readout` holds one weight a step. The other fields name the layers to record."""

    readout: np.ndarray
    weighted: frozenset[str]
    counts: frozenset[str] = frozenset()
    spikes: frozenset[str] = frozenset()

    @property
    def steps(self) -> int:
        return len(self.readout)


@dataclass
class Trace:
    """One batch's results. The first axis is the sample; arrays may have any memory layout.

    `weighted` is the sum over steps of what a layer emits times the read-out weight, and `counts`
    is the plain sum; both are integers in an integer network. In a framed one, both are the number
    that a layer's spikes have added up to. `spikes` has the step as second axis, and is int8 for
    spiking layers, or int16 for single messages. `fired` has a column for each layer: its non-zero
    spikes. `events` has a column for each of `Network.connections`: the pairs of a non-zero spike
    and a non-zero weight. A still input counts once, not in every step.

    A sigma-delta network has a column of `woken` for each layer: the neurons whose potential the
    frame changed. A pool's is 0.
    """

    fired: np.ndarray
    events: np.ndarray
    weighted: dict[str, np.ndarray] = field(default_factory=dict)
    counts: dict[str, np.ndarray] = field(default_factory=dict)
    spikes: dict[str, np.ndarray] = field(default_factory=dict)
    woken: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))


class Running(Protocol):
    """Samples part of the way through a request's steps. It keeps their state between calls."""

    def advance(self, steps: int) -> Trace:
        """Its sums cover all steps so far, and its `spikes` these alone."""

    def next_frame(self, drives: Sequence[Drive]) -> None:
        """Let a framed network run its steps again. Its state stays, and its counts restart."""

    def keep(self, samples: np.ndarray) -> None:
        """Go on with only these of the present samples."""


class Engine(Protocol):
    """Made for one network. Raises `RangeError` for the first layer that leaves the range."""

    batch_size: int
    """The most samples that it wants at once."""

    def start(self, drives: Sequence[Drive], request: Request) -> Running:
        """A phased or framed network must then advance by all its steps at once."""

    def run(self, drives: Sequence[Drive], request: Request) -> Trace:
        return self.start(drives, request).advance(request.steps)
