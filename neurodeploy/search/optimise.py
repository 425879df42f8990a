"""`optimise`: the cheapest network that is accurate enough."""

from numbers import Integral, Real
from typing import Any

import numpy as np
import torch

from neurodeploy.conversion.converter import Attempt, Converter
from neurodeploy.conversion.job import Job, open_job
from neurodeploy.conversion.settings import Settings
from neurodeploy.cost.prices import BUILT_IN, load_cost_model
from neurodeploy.data.preprocessing import Preprocessing
from neurodeploy.tasks.classification import Classifier
from neurodeploy.tasks.held_out import MOST_HELD_OUT
from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.files import PathLike
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.hardware import load_chip

from .convert import carry_out
from .goals import Judge, samples_needed
from .least_energy import Limits, Search


def _goal(agreement: float | None, accuracy: float | None, labels: Any) -> float:
    if (accuracy is None) != (labels is None) or None not in (agreement, accuracy):
        raise NeuroDeployError(
            "State either an agreement, or an accuracy with the calibration samples' labels."
        )
    goal = next((x for x in (agreement, accuracy) if x is not None), Settings.agreement)
    if not (isinstance(goal, Real) and 0 < goal <= 1):
        raise NeuroDeployError(f"The goal is {goal!r}. Give a share above 0 and at most 1.")
    return float(goal)


def _classes(job: Job, labels: Any) -> np.ndarray:
    classes = job.task.classes_of(job.labels(labels)) if isinstance(job.task, Classifier) else None
    if classes is None:
        raise NeuroDeployError("An accuracy needs a classifier and classes. State an agreement.")
    return classes


def optimise(
    model: Any,
    calibration: Any,
    agreement: float | None = None,
    cost: PathLike = BUILT_IN[0],
    *,
    accuracy: float | None = None,
    labels: Any = None,
    chip: PathLike = "loihi2",
    chips: int | None = None,
    latency: int | None = None,
    stock: bool = False,
    device: str | torch.device = "auto",
    preprocessing: Preprocessing | dict[str, Any] | None = None,
    **stated: Any,
) -> Network:
    """Convert a model to the cheapest spiking network that holds an agreement or an accuracy.

    `frontier(snn)` then has all the networks that were tried. If none fits, the error says so.
    Clips give a sigma-delta network, whose dead bands are what the search varies.

    Args:
        agreement: The share of the model's classes or boxes to keep; 0.95 by default. For other
            outputs it is one less the error.
        cost: The cost model, by name or as a TOML file. It prices a pipelined sample.
        accuracy: In place of `agreement`, the share of the calibration samples' `labels` to meet.
        chips: The most chips that the network may fill.
        latency: The most steps from a sample's first input to its answer.
        stock: Whether no layer may need microcode.
        stated: Any of `Settings`, to keep as it is. `steps` is the most that may be tried.

    The other arguments are those of `convert`.
    """
    goal, limits = (
        _goal(agreement, accuracy, labels),
        Limits(load_chip(chip), chips, latency, stock),
    )
    for name, limit in {"chips": chips, "latency": latency}.items():
        if limit is not None and not (isinstance(limit, Integral) and limit > 0):
            raise NeuroDeployError(f"{name} is {limit!r}. Give a whole number of 1 or more.")
    if "tolerance" in stated or stated.get("steps") == "auto":
        raise NeuroDeployError("optimise chooses the tolerance and the steps. Leave them out.")
    load_cost_model(cost)  # A fault in it should not wait for the calibration.
    given: dict[str, Any] = {"formats": limits.chip.formats, "agreement": goal}
    # A max-pool's own neuron is cheaper than the ReLUs that stand in for it.
    given |= {"stock": stock} if stock or limits.chip.programmable else {}
    settings = Settings.stated(**given | stated)
    least_held = max(samples_needed(goal), MOST_HELD_OUT)  # The surer it is, the less it spends.
    job = open_job(model, calibration, settings, preprocessing, least_held, "spikes" not in stated)
    judge = Judge(job, None if labels is None else _classes(job, labels))
    if judge.best < goal:
        raise NeuroDeployError(
            f"Nothing fits: the model's own accuracy on these samples is {judge.best:.1%}, which "
            f"is below {goal:.1%}. Check the labels, or ask for less."
        )

    def search(converter: Converter, settings: Settings) -> Attempt:
        return Search(converter, settings, set(stated), judge, goal, cost, limits).run()

    return carry_out(job, search, device, stated=True)
