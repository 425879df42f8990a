"""One process for every neuron that Lava lacks. The rules themselves are in core/neurons.py."""

from dataclasses import fields, replace
from typing import Any

import numpy as np
from lava.magma.core.decorator import implements, requires
from lava.magma.core.model.py.model import PyLoihiProcessModel
from lava.magma.core.model.py.ports import PyInPort, PyOutPort
from lava.magma.core.model.py.type import LavaPyType
from lava.magma.core.process.ports.ports import InPort, OutPort
from lava.magma.core.process.process import AbstractProcess
from lava.magma.core.resources import CPU
from lava.magma.core.sync.protocols.loihi_protocol import LoihiProtocol

from ..core import Layer, RangeError, Shape, take_in
from ..plan import Timer
from .silence import or_zeros, receive, send


class Neurons(AbstractProcess):
    """A layer with its bias. It is silent outside its window, and starts each one at rest."""

    def __init__(self, layer: Layer, current_shape: Shape, timer: Timer) -> None:
        super().__init__(layer=layer, current_shape=current_shape, timer=timer)
        self.a_in = InPort(current_shape[::-1])
        self.factor_in = InPort(current_shape[::-1])
        self.s_out = OutPort(layer.shape[::-1])


@implements(proc=Neurons, protocol=LoihiProtocol)
@requires(CPU)
class NeuronsModel(PyLoihiProcessModel):
    a_in: PyInPort = LavaPyType(PyInPort.VEC_DENSE, np.int32)
    factor_in: PyInPort = LavaPyType(PyInPort.VEC_DENSE, np.int32)
    s_out: PyOutPort = LavaPyType(PyOutPort.VEC_DENSE, np.int32)

    def __init__(self, proc_params: Any) -> None:
        super().__init__(proc_params)
        self.layer, self.timer = proc_params["layer"], proc_params["timer"]
        neuron = self.layer.neuron
        values = {each.name: getattr(neuron, each.name) for each in fields(neuron)}
        # NumPy 1 keeps an int32 array times an int64 number in 32 bits.
        wide = {k: v.astype(np.int64) for k, v in values.items() if isinstance(v, np.ndarray)}
        self.neuron = replace(neuron, **wide)

    def run_spk(self) -> None:
        currents = [receive(port) for port in (self.a_in, self.factor_in)[: self.neuron.ports]]
        spikes = self.advance(self.timer.step(self.time_step), currents)
        send(self.s_out, None if spikes is None else spikes[0].T)

    def advance(self, step: int | None, received: list[np.ndarray | None]) -> np.ndarray | None:
        neuron, timer = self.neuron, self.timer
        if step is None:
            return None
        if step == 0:
            self.state = neuron.rest(1, self.proc_params["current_shape"], np.int64)
        if step < (timer.intake or timer.window):
            pairs = zip((or_zeros(self.a_in, x) for x in received), self.layer.bias, strict=True)
            currents = [each.T.astype(np.int64, order="C") + bias for each, bias in pairs]
        else:
            currents = [np.zeros((), np.int64)] * neuron.ports
        neuron.charge(self.state, currents, step == 0)
        if step < timer.intake:
            return None
        self.check([self.state[name] for name in neuron.variables])
        return neuron.fire(self.state, timer.intake or step + 1)

    def check(self, potentials: list[np.ndarray]) -> None:
        if max(np.abs(each).max() for each in potentials) >= self.timer.limit:
            raise RangeError(self.timer.layer)


class FrameNeuronsModel(NeuronsModel):
    """For a framed network, where a window begins with the last step of the input.

    Where the session says in which `periods` samples enter, it rests in the others.
    """

    def __init__(self, proc_params: Any) -> None:
        super().__init__(proc_params)
        self.state = self.neuron.rest(1, proc_params["current_shape"], np.int64)
        self.totals: list[Any] = []

    def advance(self, step: int | None, received: list[np.ndarray | None]) -> np.ndarray | None:
        neuron = self.neuron
        if self.totals:
            self.totals = list(
                map(take_in, self.totals, (or_zeros(self.a_in, x) for x in received))
            )
        elif step == 0 or any(each is not None for each in received):
            self.totals = [or_zeros(self.a_in, each).astype(np.int64) for each in received]
        if step is not None and not self.has_sample():
            self.totals = self.totals if step else []
            return None
        if step == 0:
            totals, self.totals = [each.T[None] for each in self.totals], []
            potentials = neuron.potentials(self.state, totals, self.layer.bias)
            self.check(potentials)
            self.number = neuron.respond(self.state, potentials)
        return None if step is None else neuron.emit(self.number, self.timer.window - 1 - step)

    def has_sample(self) -> bool:
        period = (self.time_step - 1 - self.timer.start) // self.timer.period
        periods = self.proc_params.get("periods", None)
        return periods is None or period in range(*periods)
