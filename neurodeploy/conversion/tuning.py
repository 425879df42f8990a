"""Tunes the spiking network, without labels, to do what the source model does.

Every round quantises the network and runs it on the real engine, so what is tuned is what is
deployed. The loss is the error of the outputs, plus that of every layer, whose gradient is far less
noisy.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np
import torch
import torch.nn.functional as F

from neurodeploy.progress import track
from neurodeploy_sim.encoding import encode
from neurodeploy_sim.engines import Engine, Trace
from neurodeploy_sim.errors import RangeError
from neurodeploy_sim.network import Network
from neurodeploy_sim.samples import Batch
from neurodeploy_sim.simulation import request_for

from .adjustments import Adjustments
from .augment import augmented
from .data import Samples
from .devices import start_engine
from .effort import plan_effort
from .plan import Population
from .quantise import Quantiser
from .rates import RateModel, Values, channels_last
from .readout import ReadoutFit
from .surrogate import Follow, Ratchet

LAYER_LOSS = 30.0
WARM_UP_ROUNDS = 8


def _relative_error(actual: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
    return F.mse_loss(actual, wanted) / (wanted.square().mean() + 1e-20)


class Tuner:
    def __init__(self, quantiser: Quantiser, samples: Samples) -> None:
        self.quantiser, self.samples, self.settings = quantiser, samples, quantiser.settings
        self.student = quantiser.model
        self.teacher = RateModel(self.student.plan, self.student.device)
        self.rng = np.random.default_rng(self.settings.seed)
        self.ratchets = {
            name
            for name, code in quantiser.codes.items()
            if code.low == 0 and code.rule in ("if", "curve")
        }
        self.effort = plan_effort(self.student.plan, self.settings, bool(self.ratchets))
        self.shapes_readout = (
            self.settings.schedule == "streaming" and self.settings.method != "spiking-yolo"
        )

    def run(self) -> Network:
        if self.settings.sparsity and not self.effort.rounds:
            self._prune_at_once()
        self._fit_readout(self._fresh_batches(1))
        before = self.quantiser.build()
        if not self.effort.rounds:
            return before
        self._descend()
        self._fit_readout(self._fresh_batches(2))
        after = self.quantiser.build()
        if self.settings.sparsity:
            return after
        # With few samples or rounds, tuning can do harm.
        checks = list(self._fresh_batches(1))
        return min((after, before), key=lambda network: self._output_error(network, checks))

    @torch.no_grad()
    def _prune_at_once(self) -> None:
        adjustments = Adjustments(self.quantiser)
        adjustments.prune(self.settings.sparsity)
        adjustments.apply()

    def _fresh_batches(self, times: int) -> Iterable[Batch]:
        size = self.effort.batch
        chosen = self.rng.permutation(len(self.samples))[: times * self.effort.checks * size]
        return self.samples[chosen].batches(size)

    def _record(self, network: Network, engine: Engine, batch: Batch, layers: bool) -> Trace:
        request = request_for(network, network.steps)
        names = frozenset(layer.name for layer in network.layers)
        request = replace(
            request,
            weighted=names if layers and not self.effort.timing else request.weighted,
            spikes=names if layers and self.effort.timing else request.weighted,
        )
        pairs = zip(network.inputs, batch, strict=True)
        return engine.run([encode(*pair, network.is_integer) for pair in pairs], request)

    @torch.no_grad()
    def _fit_readout(self, batches: Iterable[Batch]) -> None:
        if self.shapes_readout:
            network, fit = self.quantiser.build(), ReadoutFit(self.settings.steps)
            engine = start_engine(network, self.student.device)
            for batch in batches:
                fit.add(network, self._record(network, engine, batch, False), self.teacher(batch))
            self.quantiser.readout = fit.weights()

    @torch.no_grad()
    def _output_error(self, network: Network, batches: Iterable[Batch]) -> float:
        engine, total = start_engine(network, self.student.device), 0.0
        for batch in batches:
            actual = self._read(network, self._record(network, engine, batch, False))
            total += float(self._output_loss(actual, self.teacher(batch)))
        return total

    def _read(self, network: Network, trace: Trace) -> Values:
        total = network.readout_weights(network.steps).sum()
        return {
            layer.name: self.student.tensor(trace.weighted[layer.name] * layer.scale / total)
            for layer in network.layers
            if not layer.spiking
        }

    def _output_loss(self, actual: Values, wanted: Values) -> torch.Tensor:
        """Of the read-out, where errors are spread evenly, and after the tail, where they count."""
        pairs = [(actual[name], wanted[name]) for name in self.student.plan.tail.inputs]
        pairs += zip(self.student.outputs(actual), self.teacher.outputs(wanted), strict=True)
        errors = torch.stack([F.mse_loss(a, b) / (b.var(correction=0) + 1e-20) for a, b in pairs])
        return errors.log1p().mean()  # A decoder such as exp can blow one sample's error up.

    def _descend(self) -> None:
        rounds, adjustments = self.effort.rounds, Adjustments(self.quantiser)
        fit, optimiser, rates = ReadoutFit(self.settings.steps), None, []
        for done in track(range(rounds), "Tuning"):
            progress = done / rounds
            if self.settings.sparsity and progress <= 0.5 and done % max(rounds // 40, 1) == 0:
                adjustments.prune(self.settings.sparsity * (1 - max(1 - 2.5 * progress, 0) ** 3))
            adjustments.apply()
            batch = augmented(self.rng, self.samples, self.quantiser.inputs, self.effort.batch)
            network = self.quantiser.build()
            try:
                trace = self._record(
                    network, start_engine(network, self.student.device), batch, True
                )
            except RangeError:
                continue  # Made-up samples can go beyond what the real ones call for.
            with torch.no_grad():
                wanted = self.teacher(batch)
            outputs, layers = self._losses(network, trace, batch, wanted)
            if optimiser is None:
                error = max(min(layers.item() ** 0.5, 0.3), self.settings.sparsity / 2)
                groups = adjustments.groups(error, self.effort)
                optimiser = torch.optim.Adam(groups, betas=(0.9, 0.99), eps=1e-15, fused=True)
                rates = [group["lr"] for group in groups]
            for group, rate in zip(optimiser.param_groups, rates, strict=True):
                group["lr"] = rate * min((done + 1) / WARM_UP_ROUNDS, 1) * (1 - progress)
            optimiser.zero_grad()
            (outputs + LAYER_LOSS * layers).backward()
            optimiser.step()
            if self.shapes_readout:
                fit.add(network, trace, wanted, memory=0.97)
                if done % 16 == 15:
                    self.quantiser.readout = fit.weights()
        adjustments.apply()

    def _checkpoints(self, network: Network) -> tuple[int, ...]:
        """An early step, one at which the read-out's window may be said to open, and the last."""
        steps = network.steps
        rise = np.diff(network.readout_weights(steps)).clip(0) + 1e-9
        opening = max(int(self.rng.choice(np.arange(1, steps), p=rise / rise.sum())), 2)
        early = int(self.rng.integers(max(opening // 3, 1), 2 * opening // 3 + 1))
        return early, opening, steps

    def _rates(
        self, network: Network, trace: Trace, name: str, checkpoints: Sequence[int]
    ) -> torch.Tensor:
        """A layer's mean spikes a step, up to each checkpoint or else as the read-out weighs."""
        device = self.student.device
        if not checkpoints:
            total = network.readout_weights(network.steps).sum()
            return channels_last(
                torch.from_numpy(trace.weighted[name]).to(device).float().div_(total)
            )
        spikes, kind = (
            trace.spikes[name],
            np.int8 if network[name].spike_range[1] == 1 else np.int16,
        )
        parts = (spikes[:, a:b].sum(axis=1, dtype=kind) for a, b in pairwise((0, *checkpoints)))
        rates = (
            torch.cat([channels_last(torch.from_numpy(c)) for c in accumulate(parts)])
            .to(device)
            .float()
        )
        for part, steps in zip(rates.chunk(len(checkpoints)), checkpoints, strict=True):
            part /= steps
        return rates

    def _losses(
        self, network: Network, trace: Trace, batch: Batch, wanted: Values
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The errors of the outputs and of the layers, with the values of the real spikes."""
        checkpoints = self._checkpoints(network) if self.effort.timing else ()
        size, read, errors = len(batch[0]), self._read(network, trace), []

        def spiking(
            layer: Population, currents: list[torch.Tensor], value: torch.Tensor
        ) -> torch.Tensor:
            name, quantiser = layer.name, self.quantiser
            if name in read:
                if checkpoints:
                    (_, opening, steps), (_, before, after) = checkpoints, value.chunk(3)
                    value = (after * steps - before * opening) / (steps - opening)
                return value + (read[name] - value).detach()
            rates = self._rates(network, trace, name, checkpoints)
            scale = quantiser.scales[name].view(-1, 1, 1)
            if checkpoints and name in self.ratchets:
                drive = currents[0] if layer.ceiling else value
                initial = quantiser.initial[name].view(-1, 1, 1)
                actual = Ratchet.apply(drive, scale, initial, rates, checkpoints)
            elif layer.window:
                actual = Follow.apply(value, scale.detach(), rates, np.inf)
            else:
                actual = Follow.apply(value, scale, rates, quantiser.codes[name].limit)
            errors.append(_relative_error(actual[-size:], wanted[name]))
            return actual

        repeated = [np.concatenate([array] * max(len(checkpoints), 1)) for array in batch]
        outputs = self._output_loss(self.student(repeated, spiking), wanted)
        return outputs, torch.stack(errors).mean() if errors else outputs
