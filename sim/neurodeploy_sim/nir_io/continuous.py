"""Imported floating-point neurons, back in NIR's own nodes. One step is one unit of time.

A time constant is a leak's reciprocal, and loses its last digit. So the first node's metadata
repeats the neuron, and the reader confirms that the two agree.
"""

import nir
import numpy as np

from neurodeploy_sim.core.formats import DECAY_UNIT
from neurodeploy_sim.core.geometry import per_neuron
from neurodeploy_sim.core.imported_neurons import (
    CubaLIF,
    DelayedResetLIF,
    LeakyIntegrator,
    TwoStage,
    as_two_stages,
)
from neurodeploy_sim.core.neurons import Neuron

from .extensions import Extension
from .manifest import NAMESPACE


def continuous_nodes(neuron: Neuron, axes: tuple[int, ...]) -> dict[str, nir.NIRNode]:
    """The nodes whose steps of forward Euler are this neuron, by the suffix of their names.

    That is one node, or none if NIR cannot say it. A neuron that subtracts is a chain of them,
    whose last, "_reset", feeds the potential.
    """
    stages = as_two_stages(neuron)
    nodes: dict[str, nir.NIRNode | None] = {}
    if isinstance(stages, CubaLIF | LeakyIntegrator):
        nodes[""] = _node(stages, axes)
    elif isinstance(stages, DelayedResetLIF) and stages.subtracts:
        whole = np.full((1, 1, 1), float(DECAY_UNIT))
        if (stages.current_decay != whole).any():
            nodes[""] = _node(TwoStage(whole, stages.current_decay, 0 * whole), axes)
        membrane = TwoStage(whole, stages.decay, stages.drive)
        nodes["_potential" if nodes else ""] = _node(membrane, axes)
        nodes["_spikes"] = nir.Threshold(per_neuron(stages.threshold, axes))
        nodes["_reset"] = nir.Scale(per_neuron(-stages.reset, axes))
    made = {suffix: node for suffix, node in nodes.items() if node is not None}
    if not made or len(made) < len(nodes):
        return {}
    made[""].metadata = {NAMESPACE: Extension(neuron).to_dict()}
    return made


def _node(stages: TwoStage, axes: tuple[int, ...]) -> nir.NIRNode | None:
    has_synapse = (stages.current_decay != DECAY_UNIT).any()
    offset = getattr(stages, "offset", 0)
    if stages.decay.all() and stages.current_decay.all():
        tau = DECAY_UNIT / stages.decay
        kind, values = "LI", {"tau": tau, "r": tau, "v_leak": stages.drive * tau + offset}
        if has_synapse:
            tau_syn = DECAY_UNIT / stages.current_decay
            kind = "CubaLI"
            values |= {"tau_mem": values.pop("tau"), "tau_syn": tau_syn, "w_in": tau_syn}
    elif not (has_synapse or stages.decay.any() or stages.drive.any() or np.any(offset)):
        kind, values = "I", {"r": np.ones(1)}
    else:
        return None
    if isinstance(stages, CubaLIF):
        kind += "F"
        values |= {"v_threshold": stages.threshold, "v_reset": stages.reset}
    return getattr(nir, kind)(**{key: per_neuron(each, axes) for key, each in values.items()})
