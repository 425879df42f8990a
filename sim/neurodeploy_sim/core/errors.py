"""Errors whose message is meant for the user, with no traceback."""

from collections.abc import Mapping


class NeuroDeployError(ValueError):
    """Something the user can put right. The message names the cause and what to do."""


class UnsupportedError(NeuroDeployError):
    """Layers that cannot be handled, all listed at once."""

    def __init__(self, blockers: Mapping[str, str], action: str = "converted") -> None:
        self.blockers = dict(blockers)
        self.action = action
        super().__init__(self.blockers, action)

    def __str__(self) -> str:
        lines = "".join(f"\n  {name}: {reason}" for name, reason in self.blockers.items())
        return f"These layers cannot be {self.action}:{lines}"


class RangeError(NeuroDeployError):
    """A neuron's state left the chip's integer range.

    The arguments are the layer's name and, where it is known, the sample's number.
    """

    cause = (
        "A potential in layer '{}' left the chip's range. Run fewer steps, or convert "
        "again with calibration data that is more like these inputs."
    )

    def __str__(self) -> str:
        sample = "".join(f"Sample {number}: " for number in self.args[1:])
        return sample + self.cause.format(self.args[0])


class InputRangeError(RangeError):
    """The first argument is the input's name."""

    cause = (
        "Input '{}' goes beyond the values that the network can take in. Scale it as the "
        "calibration data was, or convert again with calibration data that is more like it."
    )
