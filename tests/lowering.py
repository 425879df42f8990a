"""Compares a lowered model with its source."""

import numpy as np

from neurodeploy.conversion.lowering.lower import lower
from neurodeploy.conversion.lowering.rates import RateModel


def relative_errors(outputs, wanted):
    assert [each.shape for each in outputs] == [each.shape for each in wanted]
    return [np.sqrt(np.mean((a - b) ** 2)) / b.std() for a, b in zip(outputs, wanted, strict=True)]


def assert_lowers_exactly(source, inputs):
    model = RateModel(lower(source.graph))
    outputs = [each.numpy() for each in model.outputs(model(inputs))]
    assert max(relative_errors(outputs, source.run(inputs))) < 1e-4
