"""Searches for the fewest steps at which a conversion agrees well enough with its source."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from numbers import Real

import numpy as np
import torch

from neurodeploy.analysis.decisions import classifier_for
from neurodeploy.ann.source import SourceModel
from neurodeploy_sim.errors import NeuroDeployError
from neurodeploy_sim.graph import Graph
from neurodeploy_sim.network import Network
from neurodeploy_sim.simulation import join_runs, run_batches

from .data import Samples
from .devices import start_engine
from .settings import MAX_STEPS, Settings

LADDER = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512)
"""Steps, in units of the shortest time between two spikes."""
FIRST_RUNG = LADDER.index(16)
HELD_OUT_SHARE = 0.25
MIN_SAMPLES = 16


def _agreement(graph: Graph, actual: tuple[np.ndarray, ...], wanted: list[np.ndarray]) -> float:
    """A classifier's agreement, as parity gives it. Otherwise, one less the relative RMS error."""
    classifier = classifier_for(graph) if len(wanted) == 1 else None
    # One score that is no probability may be a regression's, whose sign says nothing.
    if classifier and (classifier.outputs > 1 or classifier.threshold):
        return float(np.mean(classifier.decide(actual[0]) == classifier.decide(wanted[0])))
    pairs = zip(actual, wanted, strict=True)
    return min(1 - float(np.sqrt(np.mean((a - b) ** 2)) / (b.std() + 1e-30)) for a, b in pairs)


def fewest_steps(
    attempt: Callable[[Settings, Samples], Network],
    source: SourceModel,
    settings: Settings,
    samples: Samples,
    goal: float,
    device: torch.device,
) -> Network:
    """Quick conversions find a rung of the ladder, and the method asked for goes on from there."""
    if not (isinstance(goal, Real) and 0 < goal <= 1):
        raise NeuroDeployError(f"agreement is {goal!r}. Give a share above 0 and at most 1.")
    if len(samples) < MIN_SAMPLES:
        raise NeuroDeployError(f'steps="auto" needs at least {MIN_SAMPLES} calibration samples.')
    order = np.random.default_rng(settings.seed).permutation(len(samples))
    held, kept = (samples[part] for part in np.split(order, [int(HELD_OUT_SHARE * len(order))]))
    wanted = [np.concatenate(each) for each in zip(*map(source.run, held.batches(16)), strict=True)]
    most = min(settings.max_steps or MAX_STEPS, MAX_STEPS)
    ladder = [steps for rung in LADDER if (steps := rung * (1 + settings.refractory)) <= most]

    @cache
    def trial(rung: int, method: str) -> tuple[float, Network]:
        network = attempt(replace(settings, steps=ladder[rung], method=method), kept)  # type: ignore[arg-type]
        run = join_runs(run_batches(network, start_engine(network, device), held.arrays))
        return _agreement(source.graph, run.outputs, wanted), network

    def passes(rung: int, method: str = settings.method) -> bool:
        return trial(rung, method)[0] >= goal

    scout = "quick" if settings.method == "tuned" else settings.method
    top = len(ladder) - 1
    rungs = range(min(FIRST_RUNG, top), top, 2)
    above = next((rung for rung in rungs if passes(rung, scout)), top)
    rung = bisect_left(range(above), True, key=lambda rung: passes(rung, scout))
    while not passes(rung):
        if rung == top:
            best = trial(top, settings.method)[0]
            raise NeuroDeployError(
                f"Even at {ladder[top]} steps the agreement is {best:.1%}, "
                f'not {goal:.1%}. Ask for less, or give more samples, or try spikes="signed".'
            )
        rung += 1
    while rung and passes(rung - 1):
        rung -= 1
    reached, network = trial(rung, settings.method)
    network.metadata["conversion"] |= {"held_out_agreement": reached, "held_out_samples": len(held)}
    return network
