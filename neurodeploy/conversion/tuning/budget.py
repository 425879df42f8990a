"""How long tuning runs. It follows from the network's size, never the clock, so that it repeats."""

from dataclasses import dataclass
from math import prod, sqrt

from ..lowering.model import LoweredModel
from ..settings import Settings

TIMING_STEPS = 64
"""Up to this many steps, early spikes matter enough to look at three checkpoints, not one."""
BATCH_NEURONS = 1 << 23
MAX_BATCH = 8
MIN_ROUNDS = 8
HEAD_START = 5.5
"""Where time is short, tuning that allows for the lag does as well in this many times fewer rounds.
Making up for removed weights takes as long as ever."""
FEW_ROUNDS = 700
"""Over the recipe's haste. A large network can afford no more than this, and needs them all."""
MIN_CHECKS, MAX_CHECKS = 3, 8


@dataclass(frozen=True)
class Budget:
    """`checks` is the number of batches on which to fit the read-out, or to compare networks."""

    rounds: int
    batch: int
    timing: bool
    checks: int


def training_batch(neurons: int, most: int = MAX_BATCH) -> int:
    return min(max(BATCH_NEURONS // neurons, 2), most)


def tuning_budget(
    lowered: LoweredModel, settings: Settings, unipolar: bool, prunes: bool
) -> Budget:
    streaming = settings.schedule == "streaming"
    timing = unipolar and streaming and settings.exact and 4 <= settings.steps <= TIMING_STEPS
    weights = sum(each.weights.weight.size for p in lowered.populations for each in p.connections)
    macs, neurons = lowered.macs, sum(prod(population.shape) for population in lowered.populations)
    batch = training_batch(neurons)
    # Nanoseconds on a recent x86 core, measured roughly.
    passes, steps = 10 if timing else 4, settings.steps if streaming else 4
    simulation = batch * steps * (0.001 * macs + (0.6 if unipolar else 1.2) * neurons)
    gradient = batch * passes * (0.02 * macs + 2.5 * neurons)
    overhead = 25 * weights + 7e5 * len(lowered.populations)
    usual, most = settings.recipe.seconds
    allowed = 1e9 * min(usual * (macs / 4e7) ** (1 / 3), most)
    useful = sqrt(macs) / settings.recipe.haste
    affordable = allowed / (simulation + gradient + overhead)
    shortened = max(affordable / HEAD_START, min(affordable, FEW_ROUNDS / settings.recipe.haste))
    needed = shortened if timing and not prunes else affordable
    rounds = max(int(min(needed, useful)), MIN_ROUNDS)
    if affordable < MIN_ROUNDS or settings.framed:
        rounds = 0
    checks = min(max(int(allowed / 8 / simulation), MIN_CHECKS), MAX_CHECKS)
    return Budget(rounds, batch, timing, checks)
