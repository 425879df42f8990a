"""This bundle's own network."""

from functools import partial
from pathlib import Path

from . import core

BUNDLE = Path(__file__).resolve().parents[1]
read_network = partial(core.read_network, BUNDLE)
