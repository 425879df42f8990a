"""A chip's number formats. A network carries those that it was made for."""

from dataclasses import dataclass, replace
from typing import Literal

from .errors import NeuroDeployError

Encoding = Literal["direct", "rate", "poisson"]
Schedule = Literal["streaming", "phased"]

INPUT_GAIN = 1 << 6
"""Loihi's LIF shifts its input left by six bits, which leaves room for the leak's fractions."""

DECAY_UNIT = 1 << 12
"""Its decay is a 12-bit fraction."""

LIF_INPUT_LIMIT = 1 << 15
"""Its input of one step has 16 bits."""

EXPONENTS = range(-7, 9)
"""A chip's exponents of weights. Lava's run from -8 to 7, and take our mantissas doubled."""


@dataclass(frozen=True)
class Formats:
    """Signed widths. The defaults are Loihi's, and the widest that the engines hold."""

    state_bits: int = 24
    weight_bits: int = 8
    input_bits: int = 16

    def __post_init__(self) -> None:
        for name, least in (("state_bits", 14), ("weight_bits", 2), ("input_bits", 8)):
            if not least <= getattr(self, name) <= (most := getattr(Formats, name)):
                raise NeuroDeployError(f"{name} is {getattr(self, name)}. Give {least} to {most}.")

    def for_schedule(self, schedule: str) -> "Formats":
        """A phased LIF is held back by one step's input, so its potential must be within that."""
        most = (2 * INPUT_GAIN * LIF_INPUT_LIMIT).bit_length()
        return (
            replace(self, state_bits=min(self.state_bits, most)) if schedule == "phased" else self
        )

    def state_limit(self, phased: bool = False) -> int:
        """The magnitude that no neuron's state may reach.

        A phased layer gets half the range: on a chip the other half holds it back from firing.
        """
        return 1 << self.state_bits - 1 - phased
