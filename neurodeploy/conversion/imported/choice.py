"""Which scaling to use where none is stated. It is judged on the fitted samples alone."""

from contextlib import suppress
from typing import get_args

from neurodeploy.tasks.classification import classifier_for
from neurodeploy.tasks.held_out import HeldOut
from neurodeploy.tasks.task import Task
from neurodeploy_exporters.lava import needs_microcode
from neurodeploy_exporters.netx.layers import describe_layers
from neurodeploy_sim.core.errors import UnsupportedError
from neurodeploy_sim.core.network import Network

from .fitting import Fitter, run
from .layers import Scaling

SCALINGS: tuple[Scaling, ...] = get_args(Scaling)
NEGLIGIBLE_ERROR = 0.05
"""Up to this, a closer result is not worth the memory of further exponents."""
TOLERATED_ERROR = 0.3
"""Up to this, outputs that are no classes are not worth losing stock neurons or NetX."""
CLEARLY_LESS = 0.9
COMPARED = 64


def next_finer(scaling: Scaling) -> Scaling | None:
    return next(iter(SCALINGS[SCALINGS.index(scaling) + 1 :]), None)


def choose_scaling(fitter: Fitter) -> tuple[Scaling, Scaling | None]:
    """The finest scaling that is worth what it costs, and a closer one that is not, if any."""
    samples = fitter.samples[:: -(-len(fitter.samples) // COMPARED)]
    wanted, classifier = (
        run(fitter.source, samples).outputs,
        classifier_for(fitter.source.tail) or Task(),
    )

    def trial(scaling: Scaling) -> tuple[HeldOut, set[str]]:
        network, result = fitter.fit(scaling, samples)
        return HeldOut.of(result.outputs, wanted, classifier), _targets(network)

    chosen, closer = SCALINGS[0], None
    loss, targets = trial(chosen)
    for scaling in SCALINGS[1:]:
        tolerable = loss.good or (loss.agreement is None and loss.error <= TOLERATED_ERROR)
        # "fine" doubles the events, so it is never free.
        if loss.error <= NEGLIGIBLE_ERROR or (scaling == "fine" and tolerable):
            break
        its_loss, its_targets = trial(scaling)
        helps = its_loss.error < CLEARLY_LESS * loss.error
        if (its_targets >= targets and scaling != "fine") or (helps and not tolerable):
            chosen, closer, loss, targets = scaling, None, its_loss, its_targets
        elif helps:
            closer = closer or scaling
    return chosen, closer


def _targets(network: Network) -> set[str]:
    """What a finer scaling can lose: each layer's stock neurons in Lava, and NetX."""
    microcode = needs_microcode(network)
    targets = {f"stock {layer.name}" for layer in network.layers if layer.name not in microcode}
    with suppress(UnsupportedError):
        describe_layers(network)
        targets.add("NetX")
    return targets
