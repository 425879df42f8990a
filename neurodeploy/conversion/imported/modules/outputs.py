"""Finds how a module's result is laid out, and what it makes of the steps."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from neurodeploy.ann.builder import Value, positions
from neurodeploy_sim.core.errors import NeuroDeployError, UnsupportedError
from neurodeploy_sim.core.graph import Affine

from .populations import Populations
from .running import KEPT_SAMPLES, Misfit, Trial
from .slicing import Slicer


@dataclass(frozen=True, eq=False)
class Output:
    """`value` is one sample's, in terms of each sender's mean or, if `is_last`, its last step.

    `index` arranges the result as (samples, steps, ...), which has one step if the module reduces
    them itself. `divisor` turns its sum into a mean.
    """

    slicer: Slicer
    value: Value
    index: np.ndarray
    divisor: int
    is_last: bool

    def of(self, result: torch.Tensor) -> np.ndarray:
        values = result.detach().numpy().ravel()[self.index[:KEPT_SAMPLES]]
        return values.mean(axis=1, dtype=np.float64) / self.divisor


def _arrangements(shape: tuple[int, ...], samples: int, steps: int) -> Iterator[np.ndarray]:
    index = positions(shape)
    with_samples = [axis for axis, size in enumerate(shape) if size == samples]
    for sample in with_samples:
        for step in (axis for axis, size in enumerate(shape) if size == steps and axis != sample):
            yield np.moveaxis(index, (sample, step), (0, 1))
    if shape[:1] == (samples * steps,):
        yield index.reshape(samples, steps, *shape[1:])
    for sample in with_samples:
        yield np.moveaxis(index, sample, 0)[:, None]


def read_output(trial: Trial, populations: Populations, number: int) -> Output:
    if not isinstance(number, int) or not 0 <= number < len(trial.outputs):
        raise NeuroDeployError(
            f"output is {number!r}, but the module returns {len(trial.outputs)} tensors."
        )
    view, steps = trial.recorder.view(trial.outputs[number]), populations.steps
    failure: Exception = Misfit(f"its result of {view.shape} has no axis for the samples")
    for index in _arrangements(view.shape, trial.calling.samples, steps):
        slicer = Slicer(populations, steady=True)
        try:
            if index.shape[1] > 1 and not slicer.is_steady(view, np.moveaxis(index[0], 0, -1)):
                continue
            value = slicer.read(view, index[0, -1].reshape(1, -1))
        except (Misfit, UnsupportedError) as error:
            failure = failure if isinstance(failure, UnsupportedError) else error
            continue
        if not isinstance(value, Value):
            raise NeuroDeployError("The module's result does not depend on its input.")
        term, count = slicer.multiples.get(value.name, (value, 1))
        op = getattr(slicer.builder.producer(term), "op", None)
        is_sum = count == steps and not (
            isinstance(op, Affine) and np.allclose(op.scale * steps, 1)
        )
        value = (term if is_sum else value).reshape((1, *(index.shape[2:] or (1,))))
        is_last = steps > 1 and slicer.steps == {steps - 1}
        return Output(slicer, value, index, steps if is_sum else 1, is_last)
    raise failure
