"""Goes through a network's circuit, and says what a real Loihi 2 would make of each layer."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from math import prod

import numpy as np

from neurodeploy_sim.core.encoding import Drive
from neurodeploy_sim.core.errors import RangeError, UnsupportedError
from neurodeploy_sim.core.formats import DECAY_UNIT, EXPONENTS, LIF_INPUT_LIMIT
from neurodeploy_sim.core.layers import Layer
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.samples import Batch
from neurodeploy_sim.core.simulation import drives_for, request_for, steps_for

from ..outputs import recorder
from .spiking_network.circuit import Circuit
from .spiking_network.limits import (
    CONV_BITS,
    COUNTERS,
    MAX_DELAY,
)
from .spiking_network.netlist import SYNAPSES, Part
from .spiking_network.plan import Plan

STATUSES = SHOWN, UNPROVEN, MICROCODE, OUT_OF_RANGE = (
    "shown working",
    "unproven",
    "needs microcode",
    "out of range",
)
"""From best to worst."""

SEEN_NEURONS = {"LIF", "LIFReset", "SigmaDelta", "Sigma", "GradedVec", "ProdNeuron"}
OWN_NEURONS = {"Neurons", "FrameNeurons"}
ADAPTERS = {"Changes", "PyToNxAdapter", "PyToN3ConvAdapter", "NxToPyAdapter", "Read", "ReadConv"}
SEEN = SEEN_NEURONS | ADAPTERS | {"Conv", "Dense", "Sparse"}
"""The processes that Intel's saved runs have on a chip or, for `Changes`, beside one."""

MOST_SEEN_INPUTS = 784
DROPPED_COLUMN = 255
MEASURED_MACS = 4e9
"""Past this, a LIF's input is measured in only some of the steps."""

Finding = tuple[str, str]
"""A status, and the reason for it."""


@dataclass
class LayerCheck:
    """`status` is the worst of the `findings`, which has the reasons for each status.

    `helpers` counts the neurons that the circuit adds to the layer's own, to hold and relay.
    """

    name: str
    status: str = SHOWN
    processes: dict[str, int] = field(default_factory=dict)
    findings: dict[str, list[str]] = field(default_factory=dict)
    helpers: int = 0

    def add(self, status: str, reason: str) -> None:
        self.status = max(self.status, status, key=STATUSES.index)
        if reason not in self.findings.setdefault(status, []):
            self.findings[status].append(reason)

    @property
    def reasons(self) -> str:
        return "; ".join(x for each in STATUSES[::-1] for x in self.findings.get(each, ()))


def check_layers(network: Network, samples: Batch | None = None) -> list[LayerCheck]:
    """A row for each layer, and one for the clock. `samples` show how large a LIF's input gets."""
    rows = {layer.name: LayerCheck(layer.name) for layer in network.layers}
    obstacles = dict.fromkeys(rows, "it is in floating point") if not network.is_integer else {}
    try:
        circuit = None if obstacles else Circuit(Plan(network))
    except UnsupportedError as error:
        circuit, obstacles = None, error.blockers
    if circuit is None:
        for name, row in rows.items():
            row.add(OUT_OF_RANGE, obstacles.get(name, "Lava cannot run the network"))
        return list(rows.values())
    parts = defaultdict(list)
    for part in circuit.parts:
        parts[part.layer].append(part)
    for name, own in parts.items():
        row = rows.setdefault(name, LayerCheck(name))
        row.processes = dict(Counter(part.kind for part in own))
        neurons = [prod(x.options["shape"]) for x in own if x.kind in SEEN_NEURONS]
        row.helpers = sum(neurons)
        for part in own:
            for finding in _findings(part):
                row.add(*finding)
    for layer in network.layers:
        if layer.name in circuit.microcode:
            rows[layer.name].add(MICROCODE, circuit.microcode[layer.name])
        else:
            rows[layer.name].helpers -= prod(layer.shape)
    lifs = [layer for layer in network.layers if "LIFReset" in rows[layer.name].processes]
    for name, peak in _peak_inputs(circuit.plan, lifs, samples).items():
        if peak >= LIF_INPUT_LIMIT:
            rows[name].add(OUT_OF_RANGE, f"a step's input reaches {peak:,}, beyond a LIF's 16 bits")
    return list(rows.values())


def _findings(part: Part) -> Iterator[Finding]:
    kind, options = part.kind, part.options
    if kind not in SEEN | OWN_NEURONS:
        yield UNPROVEN, f"no run has a {kind}"
    if kind in SYNAPSES:
        yield from _synapse_findings(part)
    if kind in ("LIF", "LIFReset"):
        if not (-1 <= options["du"] < DECAY_UNIT and 0 <= options["dv"] <= DECAY_UNIT):
            yield OUT_OF_RANGE, "a decay exceeds 12 bits"
        if not 0 <= options["vth"] < 1 << 17:
            yield OUT_OF_RANGE, "a threshold exceeds 17 bits"
    most = {"PyToNxAdapter": MOST_SEEN_INPUTS, "NxToPyAdapter": COUNTERS}.get(kind)
    if most and (size := prod(options["shape"])) > most:
        yield UNPROVEN, f"{size:,} values pass a {kind}, which is known to take {most}"


def _synapse_findings(part: Part) -> Iterator[Finding]:
    options, exponent = part.options, part.options["weight_exp"]
    if exponent + 1 not in EXPONENTS:
        yield OUT_OF_RANGE, f"a weight exponent of {exponent} is outside -8 to 7"
    elif exponent < (0 if part.kind == "Conv" else -1):
        yield UNPROVEN, "a negative exponent rounds its sum, which a chip may do otherwise"
    elif exponent and part.kind == "Conv":
        yield UNPROVEN, "a Conv with an exponent"
    if (delay := options.get("max_delay", 0)) > MAX_DELAY:
        yield OUT_OF_RANGE, f"a delay of {delay} steps exceeds {MAX_DELAY}"
    if part.kind != "Conv":
        return
    width, height = options["weight"].shape[1:3]
    unseen = {
        "a grouped kernel": options["groups"] > 1,
        f"a {height} x {width} kernel": (width, height) not in ((1, 1), (3, 3)),
        f"a stride of {max(options['stride'])}": max(options["stride"]) > 2,
        f"padding of {max(options['padding'])}": max(options["padding"]) > 1,
        "a dilated kernel": max(options["dilation"]) > 1,
        "messages of over 16 bits into a Conv": options["num_message_bits"] > CONV_BITS,
        f"Intel's compiler warns that a Conv may drop the spikes of column {DROPPED_COLUMN}": (
            options["input_shape"][0] > DROPPED_COLUMN
        ),
    }
    yield from ((UNPROVEN, reason) for reason, found in unseen.items() if found)


def _peak_inputs(plan: Plan, layers: Sequence[Layer], samples: Batch | None) -> dict[str, int]:
    """The most that each layer takes in one step: from its constants, and on the samples."""
    network, peaks = plan.network, {}
    for layer in layers:
        sums: dict[int, np.ndarray | int] = defaultdict(int)
        for _, current, steps in plan.pulses(layer):
            sums[steps.start] = sums[steps.start] + current
        peaks[layer.name] = int(max(np.abs(x).max() for x in (_reset(layer), *sums.values())))
    if layers and samples is not None:
        with suppress(RangeError):  # Such a sample has no answer anywhere, and says so.
            drives = drives_for(network, samples)
            for name, peak in _measured_inputs(network, layers, drives).items():
                peaks[name] = max(peaks[name], peak)
    return peaks


def _reset(layer: Layer) -> int:
    return getattr(layer.neuron, "threshold", 0) if layer.neuron.reset_rule == "subtract" else 0


def _measured_inputs(
    network: Network, layers: Sequence[Layer], drives: Sequence[Drive]
) -> dict[str, int]:
    steps = steps_for(network, drives, None)
    macs = sum(x.weights.weight.size * prod(y.shape[1:]) for y in layers for x in y.connections)
    count = max(int(MEASURED_MACS / macs), 2)
    drives = [drive[: max(count // steps, 1)] for drive in drives]
    request = request_for(network, steps)
    spiking = frozenset(layer.name for layer in network.layers if layer.spiking)
    trains = recorder(network).run(drives, replace(request, spikes=spiking)).spikes
    trains |= {drive.source.name: drive.block(0, steps) for drive in drives}
    peaks = dict.fromkeys((layer.name for layer in layers), 0)
    for layer in layers:
        for step in np.unique(np.linspace(0, steps - 1, min(count, steps)).astype(int)):
            arrived = (x for x in layer.connections if x.delay <= step)
            current = sum(
                (x.apply(trains[x.source][:, step - x.delay]) for x in arrived), layer.bias[0]
            )
            if not step:
                current = current + getattr(layer.neuron, "initial", 0)
            elif network.schedule == "streaming":
                current = current - _reset(layer) * trains[layer.name][:, step - 1].astype(int)
            peaks[layer.name] = max(peaks[layer.name], int(np.abs(current).max()))
    return peaks
