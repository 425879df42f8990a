"""The Lava processes that a plan becomes, and how they are wired."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
from scipy import sparse

from .core import Conv, Layer
from .netlist import Netlist, Port
from .plan import Link, Plan, Sender
from .stock import MAX_DECAY, STOCK, Ports, needs_microcode
from .wiring import Synapses, diagonal, mantissas


class Circuit(Netlist):
    """`readers` are the ports that each input feeds, and `outputs` are the layers' own."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self.readers: dict[Sender, list[Port]] = defaultdict(list)
        self.outputs: dict[str, Port] = {}
        self.microcode = needs_microcode(plan.network)
        currents: dict[tuple[str, int], list[Port]] = defaultdict(list)
        for link in plan.links:
            currents[link.layer.name, link.port] += self.add_link(link)
        for name, current in self.add_pulses().items():
            currents[name, 0].append(current)
        for layer in plan.network.layers:
            if layer.spiking or plan.joins_currents(layer):
                ports, self.outputs[layer.name] = self.add_layer(layer)
                for index, port in enumerate(ports):
                    self.connect(currents[layer.name, index], port)
            else:
                [self.outputs[layer.name]] = currents[layer.name, 0]
        for name, output in self.outputs.items():
            for port in self.readers.pop(name, []):
                self.connect([output], port)

    def add_layer(self, layer: Layer) -> Ports:
        if not layer.spiking:
            unit = self.add_sparse(layer, diagonal(1, layer.shape), 0, graded=True)
            return [(unit, "s_in")], (unit, "a_out")
        if layer.name not in self.microcode:
            return STOCK[type(layer.neuron)].build(self, layer)
        shape, timer = self.plan.network.current_shape(layer), self.plan.timer(layer)
        kind = "FrameNeurons" if layer.is_framed else "Neurons"
        neurons = self.add(kind, layer, layer=layer, current_shape=shape, timer=timer)
        return [(neurons, "a_in"), (neurons, "factor_in")], (neurons, "s_out")

    def add_pulses(self) -> dict[str, Port]:
        """Bias and the like, from one clock. A clock spike's size is its weights' exponent."""
        plan = self.plan
        lines: list[np.ndarray] = []
        columns: dict[Layer, dict[int, np.ndarray]] = defaultdict(dict)
        for layer in plan.network.layers:
            stock = STOCK.get(type(layer.neuron))
            if not stock or not stock.pulsed or layer.name in self.microcode:
                continue
            for current, steps in plan.pulses(layer):
                times = (np.array(steps) + plan.starts[layer.name] - 1) % plan.period
                for values, exponent in mantissas(current):
                    columns[layer][len(lines)] = np.broadcast_to(values, layer.shape).T.ravel()
                    lines.append(np.zeros(plan.period, np.int32))
                    lines[-1][times] = 1 << exponent
        if not lines:
            return {}
        clock, currents = self.add("RingBuffer", next(iter(columns)), data=np.stack(lines)), {}
        every_line = sparse.identity(len(lines), np.int8, "csr")
        for layer, by_line in columns.items():
            weights = sparse.csr_matrix(np.stack(list(by_line.values()), axis=1))
            synapse = self.add_sparse(layer, weights @ every_line[list(by_line)], 0, graded=True)
            self.connect([(clock, "s_out")], (synapse, "s_in"))
            currents[layer.name] = synapse, "a_out"
        return currents

    def add_link(self, link: Link) -> list[Port]:
        """Only sparse synapses can delay, so a late convolution gets a relay in front."""
        synapses, lag, sender = link.synapses, self.plan.lag(link), link.sender
        graded = not isinstance(sender, str) or self.plan.network[sender].spike_range != (0, 1)
        if lag and synapses.relay is None and isinstance(synapses.weights, Conv):
            synapses, lag = replace(synapses, relay=diagonal(1, synapses.seen)), lag - 1
        relayed = []
        if synapses.relay is not None:
            graded = graded or synapses.relay.sum(axis=1).max() > 1
            relayed = self.add_relay(link, synapses, lag, graded)
            lag = 0
        currents = []
        for weights, exponent in synapses.pieces():
            if isinstance(weights, Conv):
                synapse = self.add_conv(link.layer, weights, exponent, synapses.seen, graded)
            else:
                synapse = self.add_sparse(link.layer, weights, exponent, graded, lag)
            self.connect(relayed, (synapse, "s_in"))
            if not relayed:
                self.readers[sender].append((synapse, "s_in"))
            currents.append((synapse, "a_out"))
        return currents

    def add_relay(self, link: Link, synapses: Synapses, lag: int, graded: bool) -> list[Port]:
        pieces = Synapses(synapses.relay, 0, synapses.seen).pieces()
        wires = [self.add_sparse(link.layer, *piece, graded, lag) for piece in pieces]
        self.readers[link.sender] += [(each, "s_in") for each in wires]
        if graded:
            return [(each, "a_out") for each in wires]
        shape = synapses.seen[::-1]
        repeater = self.add("LIF", link.layer, shape=shape, du=MAX_DECAY, dv=MAX_DECAY, vth=0)
        self.connect([(wires[0], "a_out")], (repeater, "a_in"))
        return [(repeater, "s_out")]
