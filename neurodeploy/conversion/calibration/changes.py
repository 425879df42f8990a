"""Measures what each channel's dead band costs in error, and what it lets through in events.

The source model runs over clips with a dead band on every neuron, in floating point. A band's
errors can be alike in neighbouring places and channels, and then harm more than noise of their size
would. So the real errors are multiplied by the gradients, and summed before they are squared.
"""

from collections import defaultdict
from dataclasses import dataclass
from math import ceil, prod
from typing import Any

import numpy as np
import torch

from neurodeploy.results.progress import track
from neurodeploy.tasks.task import Outputs, Task

from ..lowering.model import Population
from ..lowering.rates import RateModel, Values
from .clips import Clips
from .statistics import RARE, SAMPLE_AXES, Extent, LayerStatistics, projected

HARM_POWER, EVENT_POWER = 2.0, 0.7
"""Near the band that was tried, squared error rises and events fall as these powers of it."""
MEASURED_ERROR, ROUNDS = 0.2, 2
"""Each round tries the bands that should give this error, by the round before."""
DRAWS, FEWEST_CLIPS = 48, 6
"""Random projections a round. Each channel's harm is then known to about a fifth."""
UNSEEN_HARM, UNSEEN_EVENTS = 0.25, 0.1
"""So much of the first guess stays with every channel, since other scenes use other channels. So
does that share of the round before's harm: a band within one grey level shows no error at all."""


@dataclass(frozen=True, eq=False)
class Changes:
    """By input or layer, and by channel. With a band b, a frame has the squared error
    `harm` b ** HARM_POWER, and `events` b ** -EVENT_POWER.

    `activity` is the share of neurons that sent, weighted by their synapses.
    """

    harm: Values
    events: Values
    activity: float

    def bands(self, price: float) -> Values:
        """Those at which error + price x events is least."""
        ratio, root = price * EVENT_POWER / HARM_POWER, 1 / (HARM_POWER + EVENT_POWER)
        return {name: (ratio * self.events[name] / x) ** root for name, x in self.harm.items()}

    def price(self, error: float) -> float:
        """The squared error for an event at which the bands give this error."""
        at_one = sum(float((self.harm[k] * b**HARM_POWER).sum()) for k, b in self.bands(1).items())
        return (error**2 / at_one) ** (1 + EVENT_POWER / HARM_POWER)


@dataclass(frozen=True, eq=False)
class Projector:
    """Draws a random sum of a model's outputs, as `projected` does."""

    model: RateModel
    extents: dict[str, Extent]
    task: Task
    usual: Outputs
    rng: np.random.Generator

    def __call__(self, values: Values) -> torch.Tensor:
        return projected(self.model, values, self.extents, self.task, self.usual, self.rng)


class _Trial:
    """By input or layer, and by channel: how many neurons `fired` in all `frames` but the first,
    and, for each draw, the errors' `effects`.
    """

    def __init__(self, project: Projector, bands: Values) -> None:
        self.project, self.bands = project, {name: x.view(-1, 1, 1) for name, x in bands.items()}
        self.fired: dict[str, Any] = defaultdict(int)
        self.effects: dict[str, list[torch.Tensor]] = defaultdict(list)
        self.frames = 0

    def play(self, clips: Clips, draws: int) -> None:
        """The draws are spread over every other judged frame."""
        model, probed = self.project.model, range(clips.length)[::-1][: clips.judged : 2]
        self._sent: Values = {}
        self.frames += len(clips) * (clips.length - 1)
        for frame, batch in enumerate(clips):
            self._errors: Values = {}
            with torch.set_grad_enabled(frame in probed):
                inputs = {name: self._send(name, x) for name, x in model.arranged(batch).items()}
                values = model.forward(inputs, self._hook)
                for _ in range(ceil(draws / len(probed)) * (frame in probed)):
                    self._draw(self.project(values))

    def _hook(self, each: Population, _: list[torch.Tensor], value: torch.Tensor) -> torch.Tensor:
        return value if each.kind == "read-out" else self._send(each.name, value)

    def _send(self, name: str, value: torch.Tensor) -> torch.Tensor:
        exact = value.detach()
        before = self._sent.get(name, exact.new_zeros(()))
        fires = (exact - before).abs_() > self.bands.get(name, 0)
        self.fired[name] += fires.sum(SAMPLE_AXES) * (name in self._sent)
        self._sent[name] = sent = torch.where(fires, exact, before)
        if not torch.is_grad_enabled():
            return sent
        self._errors[name] = error = (sent - exact).requires_grad_()
        return value + error

    def _draw(self, total: torch.Tensor) -> None:
        errors = list(self._errors.values())
        gradients = torch.autograd.grad(total, errors, retain_graph=True, materialize_grads=True)
        for name, error, gradient in zip(self._errors, errors, gradients, strict=True):
            self.effects[name].append((gradient * error.detach()).sum((2, 3)).nan_to_num())


def _guess(project: Projector, statistics: dict[str, LayerStatistics], reach: Values) -> Changes:
    """As if errors were noise, and a band of a tenth of the values let changes through rarely."""
    lowered = project.model.lowered
    own = [x.name for x in lowered.populations if x.kind not in ("max-pool", "read-out")]
    sizes = {name: statistics[name].size for name in own}
    harm = {name: statistics[name].steady_sensitivity / 3 for name in own}
    for source in lowered.inputs:  # All its errors together count as much as the outputs'.
        extent = project.extents[source.name]
        sizes[source.name] = extent.peak.mean().expand_as(extent.peak)
        harm[source.name] = RARE / sizes[source.name] ** 2 / source.shape[0]
    events = {x: (RARE * reach[x] + 1) * (size / 10) ** EVENT_POWER for x, size in sizes.items()}
    return Changes(harm, events, 1)


def _measured(trial: _Trial, guess: Changes, before: Changes, reach: Values) -> Changes:
    lowered, bands = trial.project.model.lowered, {k: x.flatten() for k, x in trial.bands.items()}
    harm = {}
    for name, band in bands.items():
        effects = torch.cat(trial.effects[name])
        alone = effects.square().mean(0)
        together = (effects.sum(1).square().mean() / (alone.sum() + 1e-30)).clamp(min=1)
        unseen = UNSEEN_HARM * guess.harm[name].maximum(before.harm[name])
        harm[name] = alone * together / band**HARM_POWER + unseen
    events, total = {name: UNSEEN_EVENTS * each for name, each in guess.events.items()}, 0.0
    pools = {each.name: each.connections[0].source for each in lowered.populations if each.window}
    for name, fired in trial.fired.items():
        caused, owner = fired / (trial.frames * prod(lowered.shapes[name][1:])) * reach[name], name
        while owner in pools:  # A pool has no band: it passes on what its source's lets through.
            owner = pools[owner]
        events[owner] += caused * bands[owner] ** EVENT_POWER
        total += float(caused.sum())
    return Changes(harm, events, total / sum(float(reach[x].sum()) for x in trial.fired))


def measure_changes(
    project: Projector,
    statistics: dict[str, LayerStatistics],
    reach: Values,
    clips: Clips,
    size: int,
) -> Changes:
    """`size` clips fit in memory at once."""
    clips = clips[
        np.linspace(0, len(clips) - 1, min(max(FEWEST_CLIPS, size), len(clips)), dtype=int)
    ]
    found = guess = _guess(project, statistics, reach)
    for _ in range(ROUNDS):
        trial = _Trial(project, found.bands(found.price(MEASURED_ERROR)))
        for start in track(range(0, len(clips), size), "Trying dead bands"):
            trial.play(clips[start : start + size], ceil(DRAWS / len(clips)))
        found = _measured(trial, guess, found, reach)
    return found
