"""Stops a classifier, sample by sample, once its answer is settled."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from neurodeploy_sim.core.engine import Engine
from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.graph import Reshape, Softmax
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.simulation import Run, drive_batches, request_for, steps_for

from .stepping import Checkpoints

CHECKPOINTS = (1 / 4, 3 / 8, 1 / 2, 3 / 4, 1)
"""Shares of the run's steps. The first can only be confirmed by the second."""


def _gives_probabilities(network: Network) -> bool:
    last = [node.op for node in network.tail.nodes if not isinstance(node.op, Reshape)][-1:]
    return last != [] and isinstance(last[0], Softmax) and not last[0].log


def _confidence(network: Network, scores: np.ndarray) -> np.ndarray:
    return (scores if _gives_probabilities(network) else Softmax(-1).apply(np, scores)).max(axis=1)


def run_with_early_exit(
    network: Network, engine: Engine, inputs: Any, confidence: float
) -> Iterator[Run]:
    """A sample stops where two checkpoints in a row agree, the second at least this surely.

    `Run.steps` and the counts are those at which each sample stopped.
    """
    if not 0 < confidence < 1:
        raise NeuroDeployError(f"early_exit is {confidence}. Give a probability between 0 and 1.")
    if network.schedule != "streaming":
        raise NeuroDeployError(
            f"A {network.schedule} network has no early answer. Convert with a rate code, such "
            'as spikes="auto", and the streaming schedule.'
        )
    for drives in drive_batches(network, inputs, engine.batch_size):
        longest = steps_for(network, drives, None)
        checkpoints = sorted({max(round(share * longest), 1) for share in CHECKPOINTS})
        left = np.arange(len(drives[0]))
        previous = np.full(len(left), -1)
        running = Checkpoints(network, engine, drives, request_for(network, longest))
        for steps in checkpoints:
            run = running.run_to(steps)
            if len(run.outputs) > 1 or run.output.ndim != 2 or run.output.shape[1] < 2:
                raise NeuroDeployError("Early exit needs a classifier: one output of class scores.")
            if steps == checkpoints[0]:
                result = run
            for name in ("output", "accumulates", "macs", "steps", "events", "fired"):
                getattr(result, name)[left] = getattr(run, name)
            answers, doubtful = (
                run.output.argmax(axis=1),
                _confidence(network, run.output) < confidence,
            )
            if not len(going := np.flatnonzero((answers != previous) | doubtful)):
                break
            left, previous = left[going], answers[going]
            running.keep(going)
        yield result
