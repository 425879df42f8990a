"""The arithmetic of an operation without weights, whether the ANN does it or the host."""

from math import prod

from neurodeploy_sim.core.graph import (
    Add,
    Gather,
    Lookup,
    Multiply,
    Node,
    Project,
    Reshape,
    Softmax,
)

_FUNCTIONS = {"relu": (1, 0), "abs": (1, 0), "clip": (2, 0)}


def arithmetic(node: Node) -> tuple[int, int]:
    """Additions (comparisons too) and multiplications. Any other function counts as one of each."""
    op, values = node.op, prod(node.shape)
    if isinstance(op, Reshape | Gather | Lookup):
        return 0, 0
    if isinstance(op, Project):
        return (values * op.basis.shape[1],) * 2
    # Pools and norms are known by their fields: to import their classes would load torch.
    if hasattr(op, "window"):
        return values * (prod(op.window.kernel) - 1), 0
    if hasattr(op, "centred"):
        return values * (1 + 2 * op.centred), values * 2
    kinds = {Add: (1, 0), Multiply: (0, 1), Softmax: (3, 2)}
    adds, multiplies = kinds.get(type(op)) or _FUNCTIONS.get(getattr(op, "name", ""), (1, 1))
    return values * adds, values * multiplies
