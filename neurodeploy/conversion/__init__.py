"""From a source model and a few samples to a spiking network."""

from .activations import LayerActivations
from .converter import convert
from .inspection import Inspection, inspect
from .settings import LIF, PRESETS

__all__ = ["LIF", "PRESETS", "Inspection", "LayerActivations", "convert", "inspect"]
