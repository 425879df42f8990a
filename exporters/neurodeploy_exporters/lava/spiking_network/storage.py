"""This bundle's own network."""

from functools import partial
from pathlib import Path

from . import core

BUNDLE = Path(__file__).resolve().parents[1]
CHIP_CHECK = "chip_check.json"
read_network = partial(core.read_network, BUNDLE)
