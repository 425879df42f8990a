"""A torch module of snnTorch's, SpikingJelly's or Sinabs' neurons, as a floating-point network.

The module is run, and what it did is followed back from each neuron's input. Each way of giving it
the data is tried, until the network that comes of it is found to do what the module does.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import torch

from neurodeploy.ann.defaults import plain_torch
from neurodeploy.ann.model import first_line
from neurodeploy.ann.pytorch.module import unwrapped
from neurodeploy.ann.spiking import Dynamics, library_of
from neurodeploy_sim.core.errors import NeuroDeployError, UnsupportedError
from neurodeploy_sim.core.network import IMPORTED, Network
from neurodeploy_sim.core.validation import MAX_STEPS

from .assembly import Assembly, Values
from .checking import Mismatch, check
from .neurons import reset_name
from .outputs import read_output
from .populations import Populations
from .running import (
    CONSTANT,
    OWN_STEPS,
    SEQUENCES,
    STEPWISE,
    Calling,
    Misfit,
    Trial,
    states_of,
)

TRIED_STEPS = 4


def read_module(
    module: torch.nn.Module,
    samples: np.ndarray,
    values: Values,
    steps: int | None = None,
    output: int = 0,
    batch_size: int | None = None,
) -> Network:
    """`samples` are a few, with or without steps as their second axis.

    `batch_size` is that of the user's data, which a module may insist on.
    """
    if not (steps is None or (isinstance(steps, int | np.integer) and 1 <= steps <= MAX_STEPS)):
        raise NeuroDeployError(f"steps is {steps!r}. For a spiking module give a whole number.")
    module = unwrapped(module)
    dynamics = _dynamics(module)
    misfits: dict[str, str] = {}
    failures: list[NeuroDeployError] = []
    for calling in _callings(module, samples, steps, batch_size):
        try:
            with plain_torch(), torch.inference_mode(False):
                network = _read(module, dynamics, calling, samples, values, output)
        except Misfit as error:
            misfits.setdefault(calling.layout, str(error))
        except (Mismatch, UnsupportedError) as error:
            failures.append(error)
        else:
            _require_steps(calling, network.steps, steps, samples.shape)
            return network
    if failures:
        raise failures[0]
    tried = "".join(f"\n  {layout}: {reason}" for layout, reason in misfits.items())
    raise NeuroDeployError(
        f"The module does not run on samples of shape {samples.shape[1:]}. Give the data as "
        f"(samples, steps, ...), or as (samples, ...) if it is constant. It was given{tried}"
    )


def _dynamics(module: torch.nn.Module) -> dict[str, Dynamics]:
    found, blockers = {}, {}
    for name, part in module.named_modules():
        if library := library_of(part):
            try:
                found[name] = library.dynamics(part)
            except NeuroDeployError as error:
                blockers[name] = str(error)
    if blockers:
        raise UnsupportedError(blockers)
    return found


def _callings(
    module: torch.nn.Module, samples: np.ndarray, steps: int | None, batch_size: int | None
) -> Iterator[Calling]:
    """Those with few samples first. Their number differs from the steps', to tell the two apart."""
    length = samples.shape[1] if samples.ndim > 2 else 1
    layouts = [(each, length) for each in (*SEQUENCES, STEPWISE) if length > 1]
    still = [(OWN_STEPS, None), (CONSTANT, steps or TRIED_STEPS)]
    fixed = (getattr(part, "batch_size", None) for part in module.modules())
    sizes = [4 if 3 in (length, steps) else 3, *fixed, batch_size]
    sizes = [each for each in dict.fromkeys(sizes) if isinstance(each, int) and each > 0]
    for size, (layout, count), states in product(sizes, layouts + still, states_of(module)):
        yield Calling(layout, size, count, states)  # type: ignore[arg-type]


def _require_steps(
    calling: Calling, found: int, stated: int | None, shape: tuple[int, ...]
) -> None:
    if calling.layout == CONSTANT and stated is None:
        raise NeuroDeployError(
            f"The module takes one step a call, and samples of shape {shape[1:]} have no steps. "
            "Give the data as (samples, steps, ...), or state for how many steps= it is shown."
        )
    if stated not in (None, found):
        holder = "The samples have" if calling.timed else "The module runs for"
        raise NeuroDeployError(f"{holder} {found} steps, but steps is {stated}. Leave that out.")


@contextmanager
def _depth(steps: int) -> Iterator[None]:
    """A running sum is as deep as it has steps."""
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(before + 16 * steps)
    try:
        yield
    finally:
        sys.setrecursionlimit(before)


def _read(
    module: torch.nn.Module,
    dynamics: dict[str, Dynamics],
    calling: Calling,
    samples: np.ndarray,
    values: Values,
    number: int,
) -> Network:
    def run(**options: Any) -> Trial:
        try:
            return Trial(module, dynamics, calling, samples, **options)
        except Exception as error:
            raise Misfit(first_line(error)) from error

    trial = run()
    populations, stale = Populations(trial), trial.changed
    if calling.layout == OWN_STEPS and populations.steps == 1 and not _takes_all_steps(module):
        raise Misfit("it takes only one step")
    if stale:
        populations = Populations(trial := run(stale=stale))
    if trial.recorder.branches:
        raise UnsupportedError(dict.fromkeys(trial.recorder.branches, "it branches on its data"))
    with _depth(populations.steps):
        output = read_output(trial, populations, number)
        assembly = Assembly(trial, populations, values)
        network = assembly.network(output)
    check(network, assembly, output, trial, number)
    check(network, assembly, output, run(stale=stale, noisy=True), number)
    rules = {name: dynamics[each.module] for name, (each, _) in assembly.currents.items()}
    libraries = {each.name for each in map(library_of, module.modules()) if each}
    origin = {
        "format": "module",
        "library": " and ".join(sorted(libraries)),
        "layout": calling.layout,
        "timed": calling.timed,
        "batch_size": calling.samples,
        "values": values,
        "output": number,
        "outputs": len(trial.outputs),
        "reset": {name: reset_name(rule) for name, rule in rules.items() if rule.fires},
        "inclusive": [name for name, rule in rules.items() if rule.inclusive and rule.most == 1],
    }
    return replace(network, metadata={IMPORTED: origin, "preprocessing": {"scale": 1.0}})


def _takes_all_steps(module: torch.nn.Module) -> bool:
    return any(getattr(part, "step_mode", "s") == "m" for part in module.modules())
