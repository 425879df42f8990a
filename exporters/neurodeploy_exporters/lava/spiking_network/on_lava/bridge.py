"""The host's end of all ports in one process, where Lava's Injector and Extractor take one each."""

from multiprocessing.connection import Connection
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

from .process import name_members
from .silence import or_zeros, receive, send


class Bridge(AbstractProcess):
    """In each step it says that it is ready, takes the inputs from `pipe`, and returns outputs."""

    def __init__(self, pipe: Connection, inputs: list[InPort], outputs: list[OutPort]) -> None:
        super().__init__(pipe=pipe, inputs=len(inputs), outputs=len(outputs))
        senders = [OutPort(port.shape) for port in inputs]
        receivers = [InPort(port.shape) for port in outputs]
        name_members(self, "sender", senders)
        name_members(self, "receiver", receivers)
        for source, target in zip(senders + outputs, inputs + receivers, strict=True):
            source.connect(target)
        self.cpu_model = _model_for(len(senders), len(receivers))


@implements(proc=Bridge, protocol=LoihiProtocol)
@requires(CPU)
class BridgeModel(PyLoihiProcessModel):
    def __init__(self, proc_params: Any) -> None:
        super().__init__(proc_params)
        self.pipe = proc_params["pipe"]

    def run_spk(self) -> None:
        self.pipe.send(None)
        values, wanted = self.pipe.recv()
        for index, value in enumerate(values):
            send(getattr(self, f"sender{index}"), value)
        received = {}
        for index in range(self.proc_params["outputs"]):
            port = getattr(self, f"receiver{index}")
            values = receive(port, index in wanted)
            if index in wanted:
                received[index] = or_zeros(port, values).astype(wanted[index])
        self.pipe.send(received)


def _model_for(senders: int, receivers: int) -> type:
    """Lava wants each port declared on the model's class."""
    ports = {f"sender{n}": LavaPyType(PyOutPort.VEC_DENSE, np.int32) for n in range(senders)}
    ports |= {f"receiver{n}": LavaPyType(PyInPort.VEC_DENSE, np.int32) for n in range(receivers)}
    return type("BridgeModelWithPorts", (BridgeModel,), ports)
