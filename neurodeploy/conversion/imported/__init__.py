"""An imported floating-point network in the chip's integers, and what that loses."""

from dataclasses import replace
from typing import Any, get_args

import numpy as np

from neurodeploy.results.progress import say
from neurodeploy.tasks.classification import classifier_for
from neurodeploy.tasks.held_out import HeldOut, split
from neurodeploy.tasks.task import Task
from neurodeploy_sim.core.errors import NeuroDeployError, UnsupportedError
from neurodeploy_sim.core.imported_neurons import LeakyIntegrator
from neurodeploy_sim.core.network import Network

from .advice import costliest_layer, remedy
from .choice import choose_scaling, next_finer
from .fitting import Fitter, run
from .layers import Scaling
from .samples import Samples, random_samples, read_samples, with_preprocessing

HEADROOM, RANDOM_HEADROOM = 4, 16
"""Over the potentials' peaks. Real inputs may drive them much further than random ones."""
EXAMINED = 32


def quantise(snn: Network, inputs: Any = None, scaling: Scaling | None = None) -> Network:
    """An imported network with 8-bit weights and 12-bit leaks, which Lava and NetX need.

    Four fifths of `inputs`, which are typical samples, set the ranges and guide the rounding. On
    the rest the result is compared with `snn`. Without inputs, random spikes stand in for them.

    `scaling` is "layer" (one gain and one exponent, as NetX needs), "weight" (weights have the
    exponent that suits them), "neuron" (thresholds differ too, which needs microcode) or "fine"
    (also two synapses a weight, and leaks of 22 bits). By default it is chosen on the fitted
    samples, and a useless result is an error. If it is stated, that is a warning.
    """
    _check_arguments(snn, inputs, scaling)
    if snn.is_integer:
        say("The network is in integers already, so it stays as it is.")
        return snn
    snn = with_preprocessing(snn, inputs)
    given = [] if inputs is None else read_samples(snn, inputs)
    if len(given) > 1:
        fitted, held = _split(given)
    else:
        fitted, held = _split(random_samples(snn, *given))
        fitted = given or fitted
    graded = [
        source.on_host or not all(np.isin(sample[index], (-1, 0, 1)).all() for sample in given)
        for index, source in enumerate(snn.inputs)
    ]
    fitter = Fitter(snn, fitted, graded, HEADROOM if given else RANDOM_HEADROOM)
    chosen, closer = (scaling, next_finer(scaling)) if scaling else choose_scaling(fitter)
    network, result = fitter.fit(chosen, held + fitted)
    actual = [each[: len(held)] for each in result.outputs]
    wanted = run(snn, held + fitted[:EXAMINED]).outputs
    held_out = HeldOut.of(actual, wanted, classifier_for(snn.tail) or Task())

    real = len(given) > 1
    measured_on = "inputs" if real else "random inputs" if given else "random spikes"

    def explain() -> str:
        layer = costliest_layer(snn, network, held[:EXAMINED])
        advice = f"Layer '{layer.name}' loses most. {remedy(snn, layer, closer)}"
        if not real:
            return f"{advice} These are {measured_on}: give typical inputs for a true figure."
        if held_out.useless and not scaling:
            return f'{advice} To have it anyway, state scaling="{chosen}" (--scaling).'
        return advice

    say(f'Quantised with scaling="{chosen}", and compared with the source on {measured_on}.')
    # Random samples cannot show that a network is useless on real ones.
    held_out.announce(bool(scaling) or not real, explain)
    conversion = {"scaling": chosen, "measured_on": measured_on, "held_out": held_out.to_dict()}
    return replace(network, metadata={**snn.metadata, "conversion": conversion})


def require_quantisable(snn: Network) -> None:
    read = {each.source for _, each in snn.connections}
    integrators = {x.name for x in snn.layers if isinstance(x.neuron, LeakyIntegrator)}
    if feeding := sorted(read & integrators):
        reason = "it has no threshold, and feeds another layer with real numbers."
        raise UnsupportedError(dict.fromkeys(feeding, reason), "quantised")


def _check_arguments(snn: Network, inputs: Any, scaling: Scaling | None) -> None:
    if not isinstance(snn, Network) or not (snn.is_integer or snn.is_imported):
        raise NeuroDeployError(
            "Only a network that `load` read from another tool's file is quantised. For a "
            "converted one, convert with weight_bits=8."
        )
    if scaling not in (None, *get_args(Scaling)):
        choices = ", ".join(get_args(Scaling))
        raise NeuroDeployError(f"There is no scaling {scaling!r}. Choose from: {choices}.")
    if snn.is_integer:
        return
    require_quantisable(snn)
    for source in snn.inputs:
        if inputs is None and source.on_host:
            raise NeuroDeployError(
                f"Input '{source.name}' is graded. Give inputs, to set its scale."
            )


def _split(samples: Samples) -> tuple[Samples, Samples]:
    fitted, held = ([samples[at] for at in part] for part in split(len(samples), seed=0))
    return fitted, held
