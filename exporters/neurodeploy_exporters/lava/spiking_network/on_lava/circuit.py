"""Builds the Lava processes of a plan, and wires them up."""

from collections import defaultdict
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
from lava.magma.core.process.ports.ports import InPort, OutPort
from lava.magma.core.process.process import AbstractProcess
from lava.proc.conv.process import Conv as LavaConv
from lava.proc.dense.process import Dense
from lava.proc.io.source import RingBuffer
from lava.proc.lif.process import LIF, LIFReset
from lava.proc.sparse.process import DelaySparse, Sparse
from lava.utils.weightutils import SignMode
from scipy import sparse

from ..core import DECAY_UNIT, Conv, CubaLIF, IntegrateAndFire, Layer, Shape, symmetric_form
from ..plan import Link, Plan, Sender, needs_microcode
from ..wiring import Synapses, diagonal, mantissas
from .neurons import Neurons

GRADED_BITS = 24
MAX_DECAY = DECAY_UNIT - 1
MAX_CHIP_DELAY = 63


def connect(source: Any, target: InPort) -> None:
    (source if source.shape == target.shape else source.reshape(target.shape)).connect(target)


class Circuit:
    """`readers` are the ports that each sender feeds, and `outputs` are the layers' own.

    The layers in `beyond_range` are exact only with a decay just outside the chip's 12 bits, so
    `on_chip` they get the nearest inside.
    `unproven` lists the processes that have no known hardware model.
    """

    def __init__(self, plan: Plan, on_chip: bool) -> None:
        self.plan, self.on_chip = plan, on_chip
        self.processes: list[AbstractProcess] = []
        self.readers: dict[Sender, list[InPort]] = defaultdict(list)
        self.outputs: dict[str, OutPort] = {}
        self.unproven: list[str] = []
        self.beyond_range: list[str] = []
        self.microcode = needs_microcode(plan.network)
        currents: dict[tuple[str, int], list[OutPort]] = defaultdict(list)
        for link in plan.links:
            currents[link.layer.name, link.port] += self.add_link(link)
        for name, current in self.add_pulses().items():
            currents[name, 0].append(current)
        for layer in plan.network.layers:
            if layer.spiking or plan.joins_currents(layer):
                ports, self.outputs[layer.name] = self.add_layer(layer)
                for index, port in enumerate(ports):
                    for current in currents[layer.name, index]:
                        connect(current, port)
            else:
                [self.outputs[layer.name]] = currents[layer.name, 0]
            if not layer.spiking:
                self.note(layer, "a synapse hands its current to the host, with no neuron between")
        for name, output in self.outputs.items():
            for port in self.readers.pop(name, []):
                connect(output, port)

    def add(self, process: AbstractProcess) -> Any:
        self.processes.append(process)
        return process

    def note(self, layer: Layer, text: str) -> None:
        self.unproven.append(f"{layer.name!r}: {text}")

    def add_layer(self, layer: Layer) -> tuple[list[InPort], OutPort]:
        if not layer.spiking:
            unit = self.add_sparse(diagonal(1, layer.shape), 0, graded=True)
            return [unit.s_in], unit.a_out
        if layer.name in self.microcode:
            self.note(layer, f"Neurons needs microcode, as {self.microcode[layer.name]}")
            shape = self.plan.network.current_shape(layer)
            neurons = self.add(Neurons(layer, shape, self.plan.timer(layer)))
            return [neurons.a_in, neurons.factor_in], neurons.s_out
        lif = self.add_lif(layer)
        return [lif.a_in], lif.s_out

    def add_lif(self, layer: Layer) -> LIFReset:
        """Lava's LIF resets `v` to zero. To subtract, it integrates in `u` and inhibits itself."""
        neuron, timer = layer.neuron, self.plan.timer(layer)
        assert isinstance(neuron, IntegrateAndFire | CubaLIF)
        threshold, subtracts = int(np.max(neuron.threshold)), False
        du, dv = MAX_DECAY, int(np.max(neuron.decay))  # Lava adds 1 to du.
        if isinstance(neuron, CubaLIF):
            du = int(neuron.current_decay.max()) - 1
        elif subtracts := neuron.reset == "subtract":
            du, dv = dv - 1, MAX_DECAY if neuron.has_residue else DECAY_UNIT
        if du < 0 or dv > MAX_DECAY:
            self.beyond_range.append(layer.name)
        if self.on_chip:
            du, dv = max(du, 0), min(dv, MAX_DECAY)
        lif = LIFReset(
            shape=layer.shape[::-1],
            du=du,
            dv=dv,
            vth=threshold,
            reset_interval=self.plan.half_period,
            reset_offset=timer.start + 1,
        )
        # The range check watches `v` for a plain reset to zero. A CubaLIF's `v` may saturate.
        in_v = isinstance(neuron, IntegrateAndFire) and not subtracts
        lif.proc_params["timer"], lif.proc_params["resets_to_zero"] = timer, in_v
        if subtracts:
            reset = Synapses(diagonal(-threshold, layer.shape), 0, layer.shape)
            for weights, exponent in reset.pieces():
                feedback = self.add_sparse(weights, exponent, graded=False)
                connect(lif.s_out, feedback.s_in)
                connect(feedback.a_out, lif.a_in)
        return self.add(lif)

    def add_pulses(self) -> dict[str, OutPort]:
        """Bias and the like, from one clock. A clock spike's size is its weights' exponent."""
        plan = self.plan
        lines: list[np.ndarray] = []
        columns: dict[str, dict[int, np.ndarray]] = defaultdict(dict)
        for layer in plan.network.layers:
            if not layer.spiking or layer.name in self.microcode:
                continue
            for current, steps in plan.pulses(layer):
                times = (np.array(steps) + plan.starts[layer.name] - 1) % plan.period
                for values, exponent in mantissas(current):
                    columns[layer.name][len(lines)] = np.broadcast_to(values, layer.shape).T.ravel()
                    lines.append(np.zeros(plan.period, np.int32))
                    lines[-1][times] = 1 << exponent
        if not lines:
            return {}
        clock, currents = self.add(RingBuffer(data=np.stack(lines))), {}
        self.unproven.append("RingBuffer: the clock has only a CPU model, so it runs on the host")
        every_line = sparse.identity(len(lines), np.int8, "csr")
        for name, by_line in columns.items():
            weights = sparse.csr_matrix(np.stack(list(by_line.values()), axis=1))
            synapse = self.add_sparse(weights @ every_line[list(by_line)], 0, graded=True)
            connect(clock.s_out, synapse.s_in)
            currents[name] = synapse.a_out
        return currents

    def add_link(self, link: Link) -> list[OutPort]:
        """Only sparse synapses can delay, so a late convolution gets a relay in front."""
        synapses, lag, sender = link.synapses, self.plan.lag(link), link.sender
        graded = not isinstance(sender, str) or self.plan.network[sender].spike_range != (0, 1)
        if lag > MAX_CHIP_DELAY:
            self.note(link.layer, f"DelaySparse waits {lag} steps, and a chip's {MAX_CHIP_DELAY}")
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
                synapse = self.add_conv(weights, exponent, synapses.seen, graded)
            else:
                synapse = self.add_sparse(weights, exponent, graded, lag)
            for port in relayed:
                connect(port, synapse.s_in)
            if not relayed:
                self.readers[sender].append(synapse.s_in)
            currents.append(synapse.a_out)
        return currents

    def add_relay(self, link: Link, synapses: Synapses, lag: int, graded: bool) -> list[OutPort]:
        pieces = Synapses(synapses.relay, 0, synapses.seen).pieces()
        wires = [self.add_sparse(weights, exponent, graded, lag) for weights, exponent in pieces]
        self.readers[link.sender] += [each.s_in for each in wires]
        if graded:
            self.note(link.layer, "a synapse relays graded spikes, with no neuron after it")
            return [each.a_out for each in wires]
        repeater = self.add(LIF(shape=synapses.seen[::-1], du=MAX_DECAY, dv=MAX_DECAY, vth=0))
        connect(wires[0].a_out, repeater.a_in)
        return [repeater.s_out]

    def add_sparse(
        self, weights: sparse.csr_matrix, exponent: int, graded: bool, lag: int = 0
    ) -> Any:
        doubled = 2 * weights.astype(np.int32)
        doubled.eliminate_zeros()
        options = _doubled_weight_options(exponent, graded)
        if not lag:
            return self.add(Sparse(weights=doubled, **options))
        delays = lag * (doubled != 0).astype(int)
        return self.add(DelaySparse(weights=doubled, delays=delays, max_delay=lag, **options))

    def add_conv(self, conv: Conv, exponent: int, seen: Shape, graded: bool) -> Any:
        if conv.is_dense(seen):
            rows = conv.weight.transpose(0, 3, 2, 1).reshape(-1, prod(seen))
            options = _doubled_weight_options(exponent, graded)
            return self.add(Dense(weights=2 * rows.astype(np.int16), **options))
        window, taps = symmetric_form(conv.window, seen)
        weight = np.zeros((*conv.weight.shape[:2], *window.kernel), np.int32)
        weight[:, :, taps[0], taps[1]] = conv.weight
        if not self.on_chip:  # Lava's CPU model ignores the exponent.
            weight, exponent = weight << exponent, 0
        process = LavaConv(
            weight=weight[:, :, ::-1, ::-1].transpose(0, 3, 2, 1),
            weight_exp=exponent,
            input_shape=seen[::-1],
            padding=window.padding[::2][::-1],
            stride=window.stride[::-1],
            dilation=window.dilation[::-1],
            groups=conv.groups,
            num_message_bits=GRADED_BITS * graded,
        )
        return self.add(process)


def _doubled_weight_options(exponent: int, graded: bool) -> dict[str, Any]:
    """Lava's weights of mixed sign are even numbers, so ours go in doubled."""
    bits = GRADED_BITS * graded
    return {"weight_exp": exponent - 1, "sign_mode": SignMode.MIXED, "num_message_bits": bits}
