"""Between the host and a chip. Intel's adapters come with its extension, so the CPU has stand-ins.

These have the adapters' ports and their `lag`, and hand over 24 raw bits as a chip does.
"""

from collections import deque
from typing import Any

import numpy as np
from lava.magma.core.decorator import implements, requires
from lava.magma.core.model.py.model import PyLoihiProcessModel
from lava.magma.core.model.py.ports import PyInPort, PyOutPort, PyRefPort
from lava.magma.core.model.py.type import LavaPyType
from lava.magma.core.process.ports.ports import InPort, OutPort, RefPort
from lava.magma.core.process.process import AbstractProcess
from lava.magma.core.process.variable import Var
from lava.magma.core.resources import CPU
from lava.magma.core.sync.protocols.loihi_protocol import LoihiProtocol

from ..core import STATE_LIMIT, RangeError


class Adapter(AbstractProcess):
    def __init__(self, shape: tuple[int, ...], **options: Any) -> None:
        super().__init__(shape=shape, **options)
        self.inp, self.out = InPort(shape), OutPort(shape)


class StateReader(AbstractProcess):
    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__(shape=shape)
        self.ref, self.out = RefPort(shape), OutPort(shape)

    def connect_var(self, var: Var) -> None:
        self.ref.connect_var(var)


class _Lagging(PyLoihiProcessModel):
    out: PyOutPort = LavaPyType(PyOutPort.VEC_DENSE, np.int32)

    def __init__(self, proc_params: Any) -> None:
        super().__init__(proc_params)
        self.value = np.zeros(proc_params["shape"], np.int32)
        self.under_way = deque([self.value] * proc_params.get("lag", 0))

    def send(self, values: np.ndarray) -> None:
        self.under_way.append(values)
        self.out.send(self.under_way.popleft())

    def raw(self, values: np.ndarray) -> np.ndarray:
        if np.abs(values).max() >= STATE_LIMIT:
            raise RangeError(self.proc_params["layer"])
        return values & 2 * STATE_LIMIT - 1


@implements(proc=Adapter, protocol=LoihiProtocol)
@requires(CPU)
class InputModel(_Lagging):
    inp: PyInPort = LavaPyType(PyInPort.VEC_DENSE, np.int32)

    def run_spk(self) -> None:
        self.send(self.inp.recv())


class OutputModel(InputModel):
    def run_spk(self) -> None:
        self.send(self.raw(self.inp.recv()))


class ChangesModel(InputModel):
    """Runs on the host beside a chip too, where the adapter would cut a wide message short."""

    def run_spk(self) -> None:
        before, self.value = self.value, self.inp.recv()
        change, options = self.value - before, self.proc_params
        if options["on_chip"] and np.abs(change).max() >> options["num_message_bits"] - 1:
            raise RangeError(options["layer"])
        self.send(change)


@implements(proc=StateReader, protocol=LoihiProtocol)
@requires(CPU)
class StateReaderModel(_Lagging):
    """Reads after a step, and sends in the next."""

    ref: PyRefPort = LavaPyType(PyRefPort.VEC_DENSE, np.int32)

    def run_spk(self) -> None:
        self.send(self.value)

    def post_guard(self) -> bool:
        return True

    def run_post_mgmt(self) -> None:
        self.value = self.raw(self.ref.read())
