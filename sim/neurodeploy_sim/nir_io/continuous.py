"""Imported floating-point neurons, back in NIR's own nodes. One step is one unit of time."""

import nir
import numpy as np

from ..imported_neurons import CubaLIF, TwoStage
from ..neurons import DECAY_UNIT, IntegrateAndFire, Neuron
from .extensions import Extension
from .geometry import per_neuron
from .manifest import NAMESPACE


def continuous_node(neuron: Neuron, axes: tuple[int, ...]) -> nir.NIRNode | None:
    """The node whose step of forward Euler is this neuron, if there is one.

    A time constant is a leak's reciprocal, and loses its last digit. So the node's metadata repeats
    the neuron, and the reader confirms that the two agree.
    """
    stages = _two_stages(neuron)
    if stages is None:
        return None
    has_synapse = (stages.current_decay != DECAY_UNIT).any()
    if stages.decay.all() and stages.current_decay.all():
        tau = DECAY_UNIT / stages.decay
        kind, values = "LI", {"tau": tau, "r": tau, "v_leak": stages.drive * tau}
        if has_synapse:
            tau_syn = DECAY_UNIT / stages.current_decay
            kind = "CubaLI"
            values |= {"tau_mem": values.pop("tau"), "tau_syn": tau_syn, "w_in": tau_syn}
    elif not (has_synapse or stages.decay.any() or stages.drive.any()):
        kind, values = "I", {"r": np.ones(1)}
    else:
        return None
    if isinstance(stages, CubaLIF):
        kind += "F"
        values |= {"v_threshold": stages.threshold, "v_reset": stages.reset}
    arrays = {key: per_neuron(each, axes) for key, each in values.items()}
    return getattr(nir, kind)(**arrays, metadata={NAMESPACE: Extension(neuron).to_dict()})


def _two_stages(neuron: Neuron) -> TwoStage | None:
    if not isinstance(neuron, IntegrateAndFire):
        return neuron if isinstance(neuron, TwoStage) else None
    if neuron.reset != "zero" or neuron.refractory or neuron.initial.any():
        return None
    values = DECAY_UNIT, neuron.decay, 0, neuron.threshold, 0
    return CubaLIF(*(np.full((1, 1, 1), each, np.float64) for each in values))
