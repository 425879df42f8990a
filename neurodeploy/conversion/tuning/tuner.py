"""Tunes the spiking network, without labels, to do what the source model does.

Every round quantises the network and runs it on the real engine, so what is tuned is what is
deployed. The loss is the error of the outputs, plus that of every layer, whose gradient is far less
noisy.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from math import ceil

import numpy as np
import torch

from neurodeploy.results.progress import track
from neurodeploy.tasks.task import Task
from neurodeploy_sim.core.engine import Engine, Trace
from neurodeploy_sim.core.errors import RangeError
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.samples import Batch
from neurodeploy_sim.core.simulation import drives_for, request_for

from ..calibration.calibrate import Calibration
from ..calibration.samples import augmented
from ..calibration.statistics import SAMPLE_AXES
from ..devices import start_engine
from ..job import Job
from ..lowering.model import Population
from ..lowering.rates import Values, channels_last
from ..quantisation.discretise import discretise
from ..quantisation.headroom import within_range
from ..quantisation.parameters import Parameters
from .adjustments import Adjustments
from .budget import tuning_budget
from .lag import allow_for_lag
from .matching import match_rates
from .readout import ReadoutFit
from .surrogate import MonotonicCount, StraightThrough

LAYER_LOSS = 30.0
WARM_UP_ROUNDS = 2
BETAS = 0.4, 0.99
"""Adam's. Each layer's best values move with those before it, so old gradients mislead."""
MATCHED = 128
ROUGH_ERROR = 0.12
"""Beside layers' errors above this, it hardly matters how 8-bit weights are rounded meanwhile."""


class Tuner:
    """`skipped` counts the rounds whose made-up samples took a potential out of its range."""

    def __init__(
        self, calibration: Calibration, parameters: Parameters, job: Job, tune: bool = True
    ) -> None:
        self.calibration, self.parameters = calibration, parameters
        self.job, self.samples = job, job.fitted
        self.teacher, self.student = calibration.model, parameters.model
        self.settings, codes = parameters.settings, parameters.codes
        self.rng = np.random.default_rng(self.settings.seed)
        self.unipolar = {
            name for name, code in codes.items() if code.low == 0 and code.rule in ("if", "curve")
        }
        self.sparsity = max(code.sparsity for code in codes.values())
        budget = tuning_budget(
            self.student.lowered, self.settings, bool(self.unipolar), bool(self.sparsity)
        )
        self.budget = budget if tune else replace(budget, rounds=0)
        self.shapes_readout = self.settings.schedule == "streaming" and not (
            self.settings.recipe.spiking_yolo or self.settings.framed
        )
        self.skipped = 0

    def run(self) -> Parameters:
        """The tuned parameters or, since few samples or rounds can do harm, the untuned ones."""
        if self.budget.rounds and not self.settings.exact:
            batches = self.samples[:: ceil(len(self.samples) / MATCHED)].batches(self.budget.batch)
            match_rates(self.calibration, self.parameters, list(batches))
        untuned = self.parameters.copy()
        if self.sparsity:
            with torch.no_grad():
                pruning = Adjustments(self.calibration, untuned)
                pruning.prune(1)
                pruning.apply()
        self._fit_readout(untuned, self._fresh_batches(1))
        if not self.budget.rounds:
            return untuned
        self.parameters.readout = untuned.readout
        if self.budget.timing:
            allow_for_lag(self.parameters, self.unipolar)
        self._descend()
        self._fit_readout(self.parameters, self._fresh_batches(2))
        checks = self._fresh_batches(1)
        return min((self.parameters, untuned), key=lambda each: self._output_error(each, checks))

    def _fresh_batches(self, times: int) -> list[Batch]:
        size = self.budget.batch
        chosen = self.rng.permutation(len(self.samples))[: times * self.budget.checks * size]
        return list(self.samples[chosen].batches(size))

    def _record(
        self, network: Network, engine: Engine, batch: Batch, checkpoints: Sequence[int] = ()
    ) -> list[Trace]:
        """The read-out's trains and, at each checkpoint, every layer's spikes so far.

        Those are counted, or weighed as the read-out is if the run's end is the only checkpoint.
        """
        request = request_for(network, network.steps, len(checkpoints) > 1)
        request = replace(request, spikes=request.weighted)
        if len(checkpoints) == 1:
            request = replace(request, weighted=frozenset(layer.name for layer in network.layers))
        running = engine.start(drives_for(network, batch), request)
        traces = [
            running.advance(b - a) for a, b in pairwise((0, *checkpoints[:-1], request.steps))
        ]
        trains = {x: np.concatenate([each.spikes[x] for each in traces], 1) for x in request.spikes}
        return [*traces[:-1], replace(traces[-1], spikes=trains)]

    @torch.no_grad()
    def _fit_readout(self, parameters: Parameters, batches: list[Batch]) -> None:
        def weights(network: Network, engine: Engine) -> tuple[int, ...]:
            fit = ReadoutFit(self.settings.steps)
            for batch in batches:
                fit.add(network, self._record(network, engine, batch)[0], self.teacher(batch))
            return fit.weights()

        if self.shapes_readout:
            parameters.readout = within_range(self.calibration, parameters, weights)

    @torch.no_grad()
    def _output_error(self, parameters: Parameters, batches: list[Batch]) -> float:
        def error(network: Network, engine: Engine) -> float:
            total = 0.0
            for batch in batches:
                actual = self._read(network, self._record(network, engine, batch)[0])
                total += float(self._output_loss(actual, self.teacher(batch)))
            return total

        return within_range(self.calibration, parameters, error)

    def _read(self, network: Network, trace: Trace) -> Values:
        total = network.readout_weights(network.steps).sum()
        return {
            layer.name: self.student.tensor(layer.values(trace.weighted[layer.name], total))
            for layer in network.layers
            if not layer.spiking
        }

    def _output_loss(self, actual: Values, wanted: Values) -> torch.Tensor:
        """Of the read-out, where errors are spread evenly, and after the tail, where they count."""
        read = (
            [each[name] for name in self.student.lowered.tail.inputs] for each in (actual, wanted)
        )
        outputs = self.student.outputs(actual), self.teacher.outputs(wanted)
        errors = torch.stack([*Task().losses(*read), *self.job.task.losses(*outputs)])
        return errors.log1p().mean()  # A decoder such as exp can blow one sample's error up.

    def _layer_error(self, name: str, actual: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
        """The relative squared error, with each channel weighted by what it does to the outputs."""
        found = self.calibration.statistics[name]
        weights = found.sensitivity / ((found.sensitivity * found.value.rms**2).sum() + 1e-30)
        return (actual - wanted).square().mean(SAMPLE_AXES) @ weights

    def _descend(self) -> None:
        rounds, adjustments = self.budget.rounds, Adjustments(self.calibration, self.parameters)
        fit, optimiser, rates = ReadoutFit(self.settings.steps), None, []
        calibration = self.calibration
        for done in track(range(rounds), "Tuning"):
            progress = done / rounds
            if self.sparsity and progress <= 0.5 and done % max(rounds // 40, 1) == 0:
                adjustments.prune(1 - max(1 - 2.5 * progress, 0) ** 3)
            adjustments.apply()
            batch = augmented(
                self.rng,
                self.samples,
                self.student.lowered.inputs,
                self.budget.batch,
                self.job.task,
                self.job.from_pixels,
            )
            network = discretise(calibration, self.parameters)
            self.parameters.scales.adopt(network)
            engine, checkpoints = start_engine(network, self.student.device), self._checkpoints()
            try:
                traces = self._record(network, engine, batch, checkpoints)
            except RangeError:
                self.skipped += 1
                continue
            with torch.no_grad():
                wanted = self.teacher(batch)
            outputs, layers = self._losses(network, traces, checkpoints, batch, wanted)
            if optimiser is None:
                error = max(min(layers.item() ** 0.5, 0.3), self.sparsity / 2)
                if layers.item() ** 0.5 > ROUGH_ERROR and self.settings.weight_bits == 8:
                    calibration = calibration.rounding_plainly()
                groups = adjustments.groups(error, self.budget)
                optimiser = torch.optim.Adam(groups, betas=BETAS, eps=1e-15, fused=True)
                rates = [group["lr"] for group in groups]
            for group, rate in zip(optimiser.param_groups, rates, strict=True):
                group["lr"] = rate * min((done + 1) / WARM_UP_ROUNDS, 1) * (1 - progress)
            optimiser.zero_grad()
            (outputs + LAYER_LOSS * layers).backward()
            tuned = (each for group in optimiser.param_groups for each in group["params"])
            # Samples that do not differ give errors nothing to be relative to, and they overflow.
            if all(each.grad is None or each.grad.sum().isfinite() for each in tuned):
                optimiser.step()
            if self.shapes_readout:
                fit.add(network, traces[-1], wanted, memory=0.97)
                if done % 16 == 15:
                    self.parameters.readout = fit.weights()
        adjustments.apply()

    def _checkpoints(self) -> tuple[int, ...]:
        """An early step, one at which the read-out's window might open, and the last.

        Openings before the present window's teach the network to settle sooner.
        """
        steps = self.settings.steps
        if not self.budget.timing:
            return (steps,)
        opening = int(self.rng.integers(max(steps // 6, 2), max(5 * steps // 8, 3)))
        early = int(self.rng.integers(max(opening // 3, 1), 2 * opening // 3 + 1))
        return early, opening, steps

    def _rates(
        self, network: Network, traces: list[Trace], name: str, checkpoints: Sequence[int]
    ) -> torch.Tensor:
        """A layer's mean spikes a step, up to each checkpoint or else as the read-out weighs."""
        if self.budget.timing:
            sums = [(each.counts[name], x) for each, x in zip(traces, checkpoints, strict=True)]
        else:
            sums = [(traces[0].weighted[name], network.readout_weights(network.steps).sum())]
        device = self.student.device
        rates = [torch.from_numpy(each).to(device).float().div_(total) for each, total in sums]
        return channels_last(torch.cat(rates))

    def _losses(
        self,
        network: Network,
        traces: list[Trace],
        checkpoints: Sequence[int],
        batch: Batch,
        wanted: Values,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The errors of the outputs and of the layers, with the values of the real spikes."""
        size, read, errors = len(batch[0]), self._read(network, traces[-1]), []

        def spiking(
            layer: Population, currents: list[torch.Tensor], value: torch.Tensor
        ) -> torch.Tensor:
            name, parameters = layer.name, self.parameters
            if name in read:
                if self.budget.timing:
                    (_, opening, steps), (_, before, after) = checkpoints, value.chunk(3)
                    value = (after * steps - before * opening) / (steps - opening)
                return value + (read[name] - value).detach()
            rates = self._rates(network, traces, name, checkpoints)
            scale = parameters.scales[name].view(-1, 1, 1)
            if self.budget.timing and name in self.unipolar:
                drive = currents[0] if layer.ceiling else value
                initial = parameters.initial[name].view(-1, 1, 1)
                actual = MonotonicCount.apply(drive, scale, initial, rates, checkpoints)
            elif layer.window:
                actual = StraightThrough.apply(value, scale.detach(), rates, np.inf)
            else:
                actual = StraightThrough.apply(value, scale, rates, parameters.codes[name].limit)
            errors.append(self._layer_error(name, actual[-size:], wanted[name]))
            return actual

        repeated = [np.concatenate([array] * len(checkpoints)) for array in batch]
        outputs = self._output_loss(self.student(repeated, spiking), wanted)
        return outputs, torch.stack(errors).mean() if errors else outputs
