"""Networks that other tools wrote. docs/importing.md describes how they are read."""

from ..network import Network

IMPORTED = "imported"
"""The key in `Network.metadata` that says where a network came from."""


def is_imported(network: Network) -> bool:
    return IMPORTED in network.metadata
