"""Cuts a detector's choice among its boxes off an ONNX graph, and reads the rules of that choice.

What it selects depends on the values, so no fixed graph can express it.
"""

from collections.abc import Iterable

import onnx
from onnx import NodeProto

from ..suppression import Suppression
from .flow import MEASURING, Flow
from .reader import all_nodes, needs, node_name

_NMS = "NonMaxSuppression"
_SELECTING = {_NMS, "TopK", "NonZero", "ArgMax", "ReduceMax", "Greater", "GreaterOrEqual"}
_WEIGHTED = ("Conv", "Gemm", "MatMul")
_UNLIMITED = 1 << 20
"""Exporters write "all boxes" as a huge count."""


def _makes_corners(flow: Flow, node: NodeProto) -> bool:
    """Some exporters turn centres and sizes into corners with a 4 x 4 matrix."""
    matrix = flow.constant(node.input[1]) if node.op_type == "MatMul" else None
    return matrix is not None and matrix.shape == (4, 4)


def cut_suppression(model: onnx.ModelProto) -> Suppression | None:
    """Make the candidates the model's outputs, boxes before scores, unless weights follow."""
    graph = model.graph
    if not (final := _final_choice(graph)):
        return None
    flow = Flow(graph)
    weighted = [x for x in flow.nodes if any(kind in x.op_type for kind in _WEIGHTED)]
    weighted = [x for x in weighted if not _makes_corners(flow, x)]
    feeding = flow.before(name for x in weighted for name in x.input)
    starts = [
        name
        for node in flow.nodes
        if _SELECTING & {x.op_type for x in _within(node)} and needs(node) & flow.varying
        for name in node.output
        if name not in feeding
    ]
    chosen = flow.after(filter(None, starts), through_sizes=True)
    if feeding.intersection(final.output):
        return None
    learnt = flow.after(x.output[0] for x in weighted)
    kept = _candidates(flow, chosen, learnt, [x.name for x in graph.output])
    if len(kept) < (1 if final.op_type == _NMS else 2):  # A classifier's top five, say.
        return None
    rules = _rules(flow, final, chosen)
    ranked = {node.input[0] for node in flow.lineage(_scores(final)) if node.input}
    kept.sort(key=lambda name: name in ranked or name == _scores(final))
    flow.keep_outputs(kept)
    return rules


def _within(node: NodeProto) -> list[NodeProto]:
    return [node, *(each for attribute in node.attribute for each in all_nodes(attribute.g))]


def _final_choice(graph: onnx.GraphProto) -> NodeProto | None:
    """A detector that is trained to need no suppression ends with a top-k instead."""
    last = {node.op_type: node for node in all_nodes(graph)}
    return last.get(_NMS) or last.get("TopK")


def _scores(choice: NodeProto) -> str:
    return choice.input[choice.op_type == _NMS]


def _candidates(flow: Flow, chosen: set[str], learnt: set[str], outputs: list[str]) -> list[str]:
    """The `learnt` tensors that the choice reads, less those that follow from the others."""
    readers = (x for x in flow.nodes if chosen.intersection(x.output))
    read = [name for x in readers if x.op_type not in MEASURING for name in sorted(needs(x))]
    names = [name for name in read + outputs if name in learnt and name not in chosen]
    ranked = {x.input[0] for x in flow.nodes if x.op_type == "TopK"}
    for place, name in enumerate(names):
        maker = flow.makers[name]
        flattens = name in ranked and maker.op_type in ("Flatten", "Reshape")
        names[place] = maker.input[0] if flattens or _makes_corners(flow, maker) else name
    kept, inputs = dict.fromkeys(names), flow.varying - flow.makers.keys()
    return [x for x in kept if x in flow.after(inputs, stop=kept.keys() - {x})]


def _rules(flow: Flow, final: NodeProto, chosen: set[str]) -> Suppression:
    def counts(nodes: Iterable[NodeProto], place: int) -> int | None:
        found = (flow.number(node, place) for node in nodes)
        return min((x for x in found if x and 0 < x < _UNLIMITED), default=None)

    nodes = [x for x in flow.makers.values() if chosen.intersection(x.output)]
    masks = [flow.number(x, 1) or 0 for x in nodes if x.op_type.startswith("Greater")]
    best_class = any(x.op_type == "ReduceMax" and x in nodes for x in flow.lineage(_scores(final)))
    confidence = max([0.0, *(x for x in masks if isinstance(x, float))])
    name = node_name(final)
    if final.op_type != _NMS:
        return Suppression(name, 1.0, confidence, counts([final], 1), best_class=best_class)
    # To keep classes apart in one pass, exporters move each class's boxes to a place of its own.
    classes = flow.after(x.output[0] for x in nodes if x.op_type == "ArgMax")
    across = best_class and not any(
        x.op_type == "Add" and classes.intersection(x.input) for x in flow.lineage(final.input[0])
    )
    later = flow.after(final.output, through_sizes=True)
    indices = (x for x in nodes if x.op_type == "Slice" and final in flow.lineage(x.input[0]))
    slices = [x for x in indices if flow.number(x, 1) == 0 == flow.number(x, 3, 0)]
    tops = [x for x in nodes if x.op_type == "TopK" and x.input[0] in later]
    each = counts([final], 2)
    limits = [counts(slices, 2), counts(tops, 1), each if best_class else None]
    return Suppression(
        name,
        flow.number(final, 3, 0.0),
        max(confidence, flow.number(final, 4) or 0),
        min(filter(None, limits), default=None),
        None if best_class else each,
        best_class,
        across,
    )
