"""`finetune`: trains a converted network further, as the integers that it is."""

from dataclasses import replace
from math import ceil, inf
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import torch

from neurodeploy.analysis.frontier import FRONTIER
from neurodeploy.analysis.reference import open_reference
from neurodeploy.ann.defaults import plain_torch
from neurodeploy.conversion.activations import lowered_like
from neurodeploy.conversion.calibration.samples import augmented
from neurodeploy.conversion.currents import layer_rates
from neurodeploy.conversion.job import open_job
from neurodeploy.conversion.settings import Settings
from neurodeploy.conversion.tuning.budget import training_batch
from neurodeploy.conversion.tuning.integer_model import IntegerModel
from neurodeploy.cost.prices import BUILT_IN, load_cost_model
from neurodeploy.data.dataset import calibration_ranges
from neurodeploy.data.ranges import Ranges
from neurodeploy.results.progress import say, track
from neurodeploy.results.tables import quantity
from neurodeploy.runtime.backends import engine_for, require_network
from neurodeploy.tasks.held_out import HeldOut
from neurodeploy_sim.core.errors import NeuroDeployError, RangeError
from neurodeploy_sim.core.files import PathLike
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.samples import Batch

from .pricing import held_out_run

MOST_BATCH = 16
STAGES, LEAST_ROUNDS, WARM_UP_ROUNDS = 5, 24, 8
PRUNING = 200
"""With this weight on energy, a stage would prune half of the synapses' energy away."""
SOURCE_SHARE = 1.0
"""With labels, the weight that the distance from the source model keeps in the loss."""


class Standing(NamedTuple):
    """A network's figures on the held-out samples."""

    network: Network
    held_out: HeldOut
    loss: float
    joules: float


class Trainer:
    def __init__(self, model: Any, snn: Network, data: Any, labels: Any, cost: PathLike) -> None:
        self.source, self.settings = open_reference(model, snn), Settings.stored_in(snn)
        lowered_like(self.source.graph, snn)  # It refuses another model's network.
        self.job = job = open_job(
            self.source, data, self.settings, snn.metadata.get("preprocessing")
        )
        if problem := calibration_ranges(data, job.samples.arrays).problem(Ranges.stored_in(snn)):
            raise NeuroDeployError(f"The data does not suit the network. {problem}")
        self.targets = None if labels is None else job.task.targets(job.labels(labels), job.wanted)
        self.prices = load_cost_model(cost)
        self.size = training_batch(int(sum(snn.sizes)), MOST_BATCH)
        self.rng = np.random.default_rng(self.settings.seed)

    def _loss(self, outputs: Any, wanted: Any, rows: np.ndarray) -> torch.Tensor:
        """The first outputs are those for these `rows` of the job's samples."""
        losses = self.job.task.losses(outputs, list(map(torch.tensor, wanted)))
        distance = torch.stack(losses).log1p().mean()
        if self.targets is None:
            return distance
        missed = self.job.task.label_loss(outputs[0][: len(rows)], torch.tensor(self.targets[rows]))
        return missed + SOURCE_SHARE * distance

    def standing(self, network: Network) -> Standing:
        job, count = self.job, len(self.job.held)
        outputs, joules = held_out_run(job, network, self.prices)
        wanted = [each[:count] for each in job.wanted]
        loss = self._loss(list(map(torch.tensor, outputs)), wanted, np.arange(count))
        held_out = HeldOut.of(outputs, job.wanted, job.task)
        return Standing(network, held_out, float(loss.nan_to_num(inf)), joules)

    def _batch(self, network: Network) -> tuple[Batch, np.ndarray]:
        """Labelled samples as they are, and then made-up ones, which the source model labels."""
        job, labelled = self.job, 0 if self.targets is None else self.size // 2
        rows = self.rng.integers(len(job.held), len(job.samples), labelled)
        size = self.size - labelled
        made = augmented(self.rng, job.fitted, network.inputs, size, job.task, job.from_pixels)
        return tuple(map(np.concatenate, zip(job.samples[rows].arrays, made, strict=True))), rows

    def _stage(
        self, student: IntegerModel, start: Standing, rounds: int, weight: float, share: float
    ) -> None:
        """The loss and the energy count as shares of the `start`'s. Early on, it prunes."""
        optimiser = torch.optim.Adam(student.changes.values(), betas=(0.9, 0.99), eps=1e-15)
        losses = []
        for done in track(range(1, rounds + 1), "Training"):
            network = student.network()
            batch, rows = self._batch(network)
            try:
                rates = layer_rates(network, engine_for(network, "cpu"), batch, network.steps)
            except RangeError:  # A made-up sample may lie beyond what the calibration saw.
                continue
            outputs, picojoules = student(batch, rates, self.prices)
            loss = self._loss(outputs, self.source.run(batch), rows)
            losses.append(loss.item() + 1e-12)
            optimiser.zero_grad()
            usual = float(np.mean(losses[:WARM_UP_ROUNDS]))
            (loss / usual + weight * 1e-12 * picojoules / start.joules).backward()
            optimiser.param_groups[0]["lr"] = min(done / WARM_UP_ROUNDS, 1) * (1 - done / rounds)
            optimiser.step()
            if share and len(losses) == WARM_UP_ROUNDS:
                student.prune(share, optimiser)

    def train(self, start: Standing, epochs: int, weight: float) -> Standing:
        """Each stage but the first prunes too. One that does not pay, or leaves the chip's range,
        is undone, and the next prunes half as much.
        """
        rounds = max(ceil(epochs * len(self.job.fitted) / self.size / STAGES), LEAST_ROUNDS)
        top, share = (1 << (self.settings.weight_bits or 8) - 1) - 1, weight / (weight + PRUNING)
        best, student = start, IntegerModel(start.network, top)
        for stage in range(STAGES):
            self._stage(student, best, rounds, weight, share * bool(stage))
            try:
                found = self.standing(student.network())
            except RangeError:
                found = best._replace(loss=inf)
            saved = weight * (best.joules - found.joules) / start.joules
            if found.loss - best.loss < saved * start.loss:
                best = found
            else:
                student, share = IntegerModel(best.network, top), share / 2
        return best


def _require_trainable(snn: Network, epochs: int, energy: float) -> None:
    require_network(snn)
    carries = snn.keeps_state or snn.is_recurrent
    if snn.is_imported or carries or not snn.is_integer or "conversion" not in snn.metadata:
        raise NeuroDeployError(
            "finetune takes an integer network for still samples, from `convert` or `optimise`."
        )
    if not (isinstance(epochs, Integral) and epochs > 0):
        raise NeuroDeployError(f"epochs is {epochs!r}. Give a whole number of 1 or more.")
    if not (isinstance(energy, Real) and 0 <= energy <= PRUNING):
        raise NeuroDeployError(f"energy is {energy!r}. Give a weight from 0 to {PRUNING}.")


@plain_torch()
def finetune(
    model: Any,
    snn: Network,
    data: Any,
    labels: Any = None,
    epochs: int = 10,
    energy: float = 2.0,
    cost: PathLike = BUILT_IN[0],
) -> Network:
    """Train a network's integer weights and biases further, and return the new network.

    It learns to follow the model and, given `labels`, to meet those. Some samples are held out,
    and the network that does best on them is returned, which may be the one that was given.

    Args:
        epochs: How often it goes through the data.
        energy: Saving 1% of the energy is worth this many percent more loss. 0 ignores energy.
        cost: The cost model, by name or as a TOML file.
    """
    _require_trainable(snn, epochs, energy)
    trainer = Trainer(model, snn, data, labels, cost)
    start = trainer.standing(snn)
    with torch.inference_mode(False), torch.enable_grad():
        best = trainer.train(start, epochs, energy)
    say(f"Before: {quantity(start.joules, 'J')} a sample. {start.held_out}")
    if best is start:
        say("Training did not improve on that, so the network is unchanged.")
        return snn
    say(f"After: {quantity(best.joules, 'J')} a sample. {best.held_out}")
    record = {"epochs": int(epochs), "energy": float(energy), "labelled": labels is not None}
    conversion = snn.metadata["conversion"] | {"held_out": best.held_out.to_dict()}
    conversion["trained_weights"] = None
    conversion["finetuning"] = [*conversion.get("finetuning", ()), record]
    metadata = {key: value for key, value in snn.metadata.items() if key != FRONTIER}
    return replace(best.network, metadata=metadata | {"conversion": conversion})
