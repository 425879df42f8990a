"""Placing a spiking network on a chip's cores, and the traffic between them."""

from .chip import RESOURCES, Chip, load_chip
from .placement import DoesNotFit, Placement, place
from .traffic import Activity, Traffic, count_traffic, message_matrix

__all__ = [
    "RESOURCES",
    "Activity",
    "Chip",
    "DoesNotFit",
    "Placement",
    "Traffic",
    "count_traffic",
    "load_chip",
    "message_matrix",
    "place",
]
