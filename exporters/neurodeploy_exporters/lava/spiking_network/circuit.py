"""The Lava processes that a plan becomes, and how they are wired: the same for a chip and the CPU.

The host's values enter through adapters, and every synapse ends in a neuron.
"""

from collections import defaultdict
from math import prod

import numpy as np
from scipy import sparse

from .clock import add_clock
from .core import DECAY_UNIT, Conv, Layer, Shape
from .limits import CONV_BITS, GRADED_BITS, MAX_DELAY
from .netlist import Netlist, Part, Port, lava_shape
from .plan import Link, Plan, Sender
from .stock import STOCK, Ports, needs_microcode
from .wiring import Synapses, diagonal

MOST_RELAYS = 16
"""A wait that would take more is left to one synapse, out of range."""

BINARY = 0, 1


class Circuit(Netlist):
    """`readers` are the ports that the host feeds, and `outputs` those that it can read.

    A chip offers only the outputs of `plan.read`, which pass an adapter.
    """

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        layers = plan.network.layers
        self.microcode = needs_microcode(plan.network)
        self.readers: dict[Sender, list[Port]] = defaultdict(list)
        self.outputs: dict[str, Port] = {}
        self.adapters: dict[tuple[Sender, bool], Port] = {}
        currents: dict[str, list[Port]] = {}
        for layer in layers:
            currents[layer.name], self.outputs[layer.name] = self.add_layer(layer)
        for link in plan.links:
            self.connect(self.add_link(link), currents[link.layer.name][link.port])
        for (name, port), current in add_clock(self, filter(self.is_pulsed, layers)).items():
            self.connect([current], currents[name][port])
        self.outputs |= {x.name: self.add_output(x) for x in layers if x.name in plan.read}

    def is_pulsed(self, layer: Layer) -> bool:
        stock = STOCK.get(type(layer.neuron))
        return bool(stock and stock.pulsed) and layer.name not in self.microcode

    def add_layer(self, layer: Layer) -> Ports:
        if layer.name in self.microcode:
            shape, timer = self.plan.network.current_shape(layer), self.plan.timer(layer)
            kind = "FrameNeurons" if layer.is_framed else "Neurons"
            neurons = self.add(kind, layer, layer=layer, current_shape=shape, timer=timer)
            return [(neurons, "a_in"), (neurons, "factor_in")], (neurons, "s_out")
        if layer.spiking:
            return STOCK[type(layer.neuron)].build(self, layer)
        if self.plan.is_read_as_state(layer):
            # It takes back what it held, so its state is one step's current.
            neurons = self.add("Sigma", layer, shape=lava_shape(layer.shape))
            forget = self.add_sparse(layer, diagonal(-1, layer.shape), 0, graded=True)
            self.chain((neurons, "s_out"), forget, neurons)
        else:
            neurons = self.add_repeater(layer, layer.shape, graded=True)
        return [(neurons, "a_in")], (neurons, "s_out")

    def add_output(self, layer: Layer) -> Port:
        source, shape = self.outputs[layer.name], lava_shape(layer.shape)
        if self.plan.is_read_as_state(layer):
            adapter = self.add("Read" if len(shape) == 1 else "ReadConv", layer, shape=shape)
            self.connect([(source[0], "sigma")], (adapter, "ref"))
        else:
            bits = GRADED_BITS * (layer.spike_range != BINARY)
            adapter = self.add("NxToPyAdapter", layer, shape=shape, num_message_bits=bits)
            self.connect([source], (adapter, "inp"))
        adapter.watched = {"layer": layer.name, "lag": self.plan.lags.output}
        return adapter, "out"

    def add_adapter(self, owner: str, shape: Shape, to_conv: bool, graded: bool) -> Part:
        if to_conv:
            adapter = self.add("PyToN3ConvAdapter", owner, shape=shape[::-1])
        else:
            adapter = self.add("PyToNxAdapter", owner, shape=(prod(shape),))
        adapter.options["num_message_bits"] = (CONV_BITS if to_conv else GRADED_BITS) * graded
        adapter.watched = {"lag": self.plan.lags.input}
        return adapter

    def add_held_current(self, link: Link) -> Port:
        """The host sends only what changes, so a still input crosses to the chip twice a sample."""
        layer, shape = link.layer, link.synapses.seen
        # Only a LIF's current is sure to fit the 16 bits of the adapter for images.
        to_conv = self.is_pulsed(layer) and prod(shape[1:]) > 1
        adapter = self.add_adapter(layer.name, shape, to_conv, graded=True)
        changes = self.add("Changes", layer, **adapter.options, layer=layer.name)
        self.readers[link.sender].append((changes, "inp"))
        self.connect([(changes, "out")], (adapter, "inp"))
        if to_conv:
            unit = Conv(np.eye(shape[0], dtype=np.int8)[..., None, None])
            synapse = self.add_conv(layer, unit, 0, shape, CONV_BITS)
        else:
            synapse = self.add_sparse(layer, diagonal(1, shape), 0, graded=True)
        holder = self.add("Sigma", layer, shape=lava_shape(shape))
        return self.chain((adapter, "out"), synapse, holder)

    def source_of(self, link: Link, shape: Shape, to_conv: bool, graded: bool) -> Port:
        sender = link.sender
        if isinstance(sender, str) and sender in self.outputs:
            return self.outputs[sender]
        if self.plan.is_held(sender):
            return self.add_held_current(link)
        if (sender, to_conv) not in self.adapters:
            adapter = self.add_adapter(link.layer.name, shape, to_conv, graded)
            self.readers[sender].append((adapter, "inp"))
            self.adapters[sender, to_conv] = adapter, "out"
        return self.adapters[sender, to_conv]

    def add_link(self, link: Link) -> list[Port]:
        """Only sparse synapses can delay, so a late convolution gets a relay in front."""
        layer, synapses, lag = link.layer, link.synapses, self.plan.lag(link)
        shape, graded, peak = synapses.seen, True, 0
        if isinstance(link.sender, str):
            part = self.plan.network[link.sender]
            shape, graded = part.shape, part.spike_range != BINARY
            peak = max(map(abs, part.spike_range))
        first = synapses.weights if synapses.relay is None else synapses.relay
        kept = 0 if isinstance(first, Conv) else min(lag, MAX_DELAY)
        to_conv = isinstance(first, Conv) and not first.is_dense(shape) and not lag
        source = self.source_of(link, shape, to_conv, graded)
        source = self.add_wait(layer, source, shape, lag - kept, graded)
        if synapses.relay is not None:
            pooled = int(synapses.relay.sum(axis=1).max())
            graded, peak = graded or pooled > 1, peak * pooled
            source = self.add_relay(layer, source, synapses.relay, synapses.seen, kept, graded)
            kept = 0
        bits = (GRADED_BITS if peak >> CONV_BITS - 1 else CONV_BITS) * graded
        parts = [
            self.add_conv(layer, weights, exponent, synapses.seen, bits)
            if isinstance(weights, Conv)
            else self.add_sparse(layer, weights, exponent, graded, kept)
            for weights, exponent in synapses.pieces()
        ]
        return [self.chain(source, each) for each in parts]

    def add_wait(self, layer: Layer, source: Port, shape: Shape, steps: int, graded: bool) -> Port:
        longest = steps if steps > MOST_RELAYS * (MAX_DELAY + 1) else MAX_DELAY + 1
        for left in range(steps, 0, -longest):
            lag = min(left, longest) - 1
            source = self.add_relay(layer, source, diagonal(1, shape), shape, lag, graded)
        return source

    def add_relay(
        self,
        layer: Layer,
        source: Port,
        wiring: sparse.csr_matrix,
        shape: Shape,
        lag: int,
        graded: bool,
    ) -> Port:
        repeater = self.add_repeater(layer, shape, graded)
        for piece in Synapses(wiring, 0, shape).pieces():
            self.chain(source, self.add_sparse(layer, *piece, graded, lag), repeater)
        return repeater, "s_out"

    def add_repeater(self, layer: Layer, shape: Shape, graded: bool) -> Part:
        """Neurons that send on what they take in."""
        if graded:
            return self.add("GradedVec", layer, shape=lava_shape(shape), vth=0)
        return self.add(
            "LIF", layer, shape=lava_shape(shape), du=DECAY_UNIT - 1, dv=DECAY_UNIT, vth=0
        )
