"""Makes the scores the output of a classifier that skl2onnx wrote.

Such a file gives each sample's class, and then its scores, by default as a dict. The class is the
one with the greatest score, so nothing is lost.
"""

import onnx

from .flow import Flow


def cut_labels(model: onnx.ModelProto) -> None:
    graph = model.graph
    if not any(node.op_type == "ArrayFeatureExtractor" for node in graph.node):
        return
    flow = Flow(graph)
    winners = flow.after(x.output[0] for x in flow.nodes if x.op_type == "ArgMax")
    lookups = (x for x in flow.nodes if x.op_type == "ArrayFeatureExtractor")
    labels = flow.after(x.output[0] for x in lookups if winners.intersection(x.input))
    dicts = {x.output[0]: x.input[0] for x in flow.nodes if x.op_type == "ZipMap"}
    scores = [dicts.get(x.name, x.name) for x in graph.output if x.name not in labels]
    if labels and scores:
        flow.keep_outputs(scores)
