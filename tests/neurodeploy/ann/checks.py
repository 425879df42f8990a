import numpy as np
import torch

from neurodeploy.ann.ops import Convolution, MaxPooling, SumPooling
from neurodeploy_sim.core.graph import Add, Affine, Gather, Multiply


def assert_faithful(source, inputs, wanted=None):
    """The graph keeps its own rules, and gives the real model's outputs."""
    assert not source.blockers, source.blockers
    graph = source.graph
    shapes = graph.shapes
    assert len(shapes) == len(graph.inputs) + len(graph.nodes)

    def observe(node, arguments):
        assert [x.shape[1:] for x in arguments] == [shapes[name] for name in node.inputs]
        if isinstance(node.op, Add | Multiply):
            assert arguments[0].shape == arguments[1].shape
        if isinstance(node.op, Convolution | SumPooling | MaxPooling):
            assert arguments[0].ndim == 4
        if isinstance(node.op, Affine):
            assert max(node.op.scale.ndim, node.op.shift.ndim) <= len(node.shape)
        if isinstance(node.op, Gather):
            assert node.op.index.dtype == np.int32

    found = graph.run(torch, [torch.tensor(x) for x in inputs], observe)
    real = source.run(inputs)
    for ours, theirs, expected in zip(found, real, real if wanted is None else wanted, strict=True):
        assert ours.shape == theirs.shape
        tolerance = 2e-5 * max(np.abs(theirs).max(), 1)
        np.testing.assert_allclose(ours.numpy(), theirs, atol=tolerance)
        np.testing.assert_allclose(theirs, np.reshape(expected, theirs.shape), atol=tolerance)


def outputs_of(module, inputs):
    with torch.no_grad():
        outputs = module.eval()(*map(torch.tensor, inputs))
    return [x.numpy() for x in (outputs if isinstance(outputs, tuple) else [outputs])]


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def operations(source):
    return [getattr(node.op, "name", type(node.op).__name__) for node in source.graph.nodes]
