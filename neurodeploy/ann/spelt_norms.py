"""Finds the normalisations that a model spells out in means, squares and roots.

Libraries and exporters have many spellings. So whatever stands around a root or a division is tried
on random values, and is taken for a normalisation only if it gives what one does.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

import numpy as np
import torch

from neurodeploy_sim.core.graph import Add, Affine, Function, Gather, Graph, Multiply, Node, Reshape

from .builder import compact
from .ops import Convolution, Normalisation, SumPooling, has_pole, needs_frames

LOUD, QUIET, CHECKED = 1e5, 1e-2, (0.03, 1, 30)
"""The sizes of the values that show the scales, that show the epsilon, and that test the result."""
MISFIT, LONGEST = 2e-3, 24
"""The error that is accepted, as a share; and the most operations that a spelling may have."""
DRAWS = 3


def _is_arithmetic(node: Node) -> bool:
    if isinstance(node.op, Function):
        return node.op.name in ("power", "abs", "relu", "clip")
    sums = isinstance(node.op, Convolution) and not node.op.macs
    return sums or isinstance(node.op, Add | Affine | Gather | Multiply | Reshape | SumPooling)


def _roots(graph: Graph, pole: Node) -> list[str]:
    """The tensors of which alone the pole is arithmetic, the furthest first."""
    found, open_ends, seen = [], set(pole.inputs), 0
    for node in reversed(graph.nodes):
        if node.name in open_ends:
            if not _is_arithmetic(node) or (seen := seen + 1) > LONGEST:
                break
            open_ends = open_ends - {node.name} | set(node.inputs)
            found += list(open_ends) * (len(open_ends) == 1)
    return found[::-1]


def _ends(graph: Graph, root: str, pole: Node, size: int) -> Iterator[Node]:
    """What follows from the pole and the root alone, and is as large as the root."""
    own, after = {root}, {pole.name}
    for node in graph.nodes:
        if node.inputs and own >= set(node.inputs) and _is_arithmetic(node):
            own.add(node.name)
            if after & set(node.inputs):
                after.add(node.name)
                if isinstance(node.op, Add | Multiply) and prod(node.shape) == size:
                    yield node


def _groups(part: Graph, x: torch.Tensor) -> np.ndarray | None:
    """The elements that each of the output's is made of, a row for each, if they fall so."""
    x = x[:1].clone().requires_grad_()
    pole = part.run(torch, [x])[0].flatten()
    plain, numbered = (
        torch.autograd.grad(pole, x, weights, retain_graph=True)[0].flatten().numpy()
        for weights in (torch.ones_like(pole), torch.arange(len(pole)).to(pole))
    )
    if not plain.all() or not np.isfinite(plain).all() or plain.size % len(pole):
        return None
    owners = np.rint(numbered / plain)
    rows = np.argsort(owners, kind="stable").reshape(len(pole), -1)
    return rows if (owners[rows] == np.arange(len(pole))[:, None]).all() else None


def _fitted(
    part: Graph, rows: np.ndarray, x: torch.Tensor, centred: bool
) -> tuple[Normalisation, Affine] | None:
    def theirs(size: float) -> torch.Tensor:
        return part.run(torch, [x * size])[0].flatten(1)[:, rows]

    def ours(size: float, epsilon: float) -> torch.Tensor:
        return Normalisation(centred, epsilon).apply(torch, x.flatten(1)[:, rows] * size)

    loud, scores = theirs(LOUD), ours(LOUD, 0)
    shift = (loud + theirs(-LOUD)).mean(0) / 2
    scale = ((loud - shift) * scores).sum(0) / scores.square().sum(0)
    values, exact = x.flatten(1)[:, rows] * QUIET, scale * scores
    left = ((theirs(QUIET) - shift) * exact).sum(2) / exact.square().sum(2)
    power = values.var(2, correction=0) if centred else values.square().mean(2)
    epsilon = max(float((power * (left**-2 - 1)).nanmedian()), 1e-24)
    for size in CHECKED:
        wanted = scale * ours(size, epsilon)
        if not (theirs(size) - shift - wanted).norm() < MISFIT * wanted.norm():
            return None

    def constant(values: torch.Tensor) -> np.ndarray:
        """One that is the same along an axis must be so to the bit, for weights to hold it."""
        tensor = np.empty(rows.size)
        tensor[rows] = values.numpy()
        tensor, noise = tensor.reshape(shape), 1e-6 * float(scale.abs().max())
        for axis in range(tensor.ndim):
            if np.ptp(tensor, axis).max() < noise:
                tensor = tensor.mean(axis, keepdims=True)
        return compact(tensor * (np.abs(tensor) > noise))

    shape = part.nodes[-1].shape
    return Normalisation(centred, epsilon), Affine(constant(scale), constant(shift))


def _spelt_around(graph: Graph, pole: Node) -> list[Node]:
    """The nodes that replace the last one of a normalisation, if the pole is part of one."""
    shapes = graph.shapes
    for root in _roots(graph, pole):
        shape, generator = shapes[root], torch.Generator().manual_seed(0)
        ends = list(_ends(graph, root, pole, prod(shape)))[:3]
        if prod(shape) <= prod(pole.shape) or not ends:
            continue

        def up_to(node: Node, root: str = root) -> Graph:
            return Graph({root: shapes[root]}, graph.upstream({node.name}, {root}), (node.name,))

        x = torch.randn(DRAWS, *shape, generator=generator, dtype=torch.float64) + 0.5
        if (rows := _groups(up_to(pole), x)) is None:
            continue
        for end, centred in ((end, centred) for end in ends for centred in (True, False)):
            if found := _fitted(up_to(end), rows, x, centred):
                name, back = end.name, np.argsort(rows.ravel()).reshape(end.shape).astype(np.int32)
                return [
                    Node(f"{name}#groups", Gather(rows.astype(np.int32)), (root,), rows.shape),
                    Node(f"{name}#norm", found[0], (f"{name}#groups",), rows.shape),
                    Node(f"{name}#scores", Gather(back), (f"{name}#norm",), end.shape),
                    Node(name, found[1], (f"{name}#scores",), end.shape),
                ]
    return []


def with_norms(graph: Graph) -> Graph:
    """After the last weights, the host can take a root. So a rate code stays possible there."""
    weighted = {x.name for x in graph.nodes if isinstance(x.op, Convolution) and x.op.macs}
    inner = {node.name for node in graph.upstream(weighted)}
    with torch.inference_mode(False), torch.enable_grad():
        for name in [node.name for node in graph.nodes if has_pole(node.op)]:
            pole = next((node for node in graph.nodes if node.name == name), None)
            wanted = pole and (name in inner or needs_frames(graph))
            if pole and wanted and (parts := _spelt_around(graph, pole)):
                nodes = (
                    x
                    for old in graph.nodes
                    for x in (parts if old.name == parts[-1].name else [old])
                )
                graph = replace(graph, nodes=tuple(nodes))
                graph = replace(graph, nodes=graph.upstream(graph.outputs))
    return graph
