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
    """A neuron's state left the chip's integer range. The one argument is the layer's name."""

    def __str__(self) -> str:
        return (
            f"A potential in layer '{self.args[0]}' left the chip's 24-bit range. Run fewer "
            "steps, or convert again with calibration data that is more like these inputs."
        )
