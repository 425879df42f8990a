"""Export to Lava, and the engine that runs the export there. See docs/lava.md."""

from ..environment import lava_python
from .bundle import export
from .engine import LavaEngine, TooLargeForLava
from .spiking_network.stock import needs_microcode

__all__ = ["LavaEngine", "TooLargeForLava", "export", "lava_python", "needs_microcode"]
