"""The whole network as one Lava Process, and the configuration to run it with."""

from typing import Any

from lava.magma.core.decorator import implements
from lava.magma.core.model.sub.model import AbstractSubProcessModel
from lava.magma.core.process.ports.ports import InPort, OutPort
from lava.magma.core.process.process import AbstractProcess
from lava.magma.core.process.variable import Var
from lava.magma.core.run_configs import Loihi2HwCfg, Loihi2SimCfg, RunConfig
from lava.magma.core.sync.protocols.loihi_protocol import LoihiProtocol
from lava.utils import loihi
from lava.utils.system import Loihi2

from ..circuit import Circuit
from ..netlist import Port
from ..plan import Plan, Sender
from .parts import make
from .system import raise_limits

COMPILE_CONFIG = {"pypy_channel_size": 2}
"""Lava's default keeps 64 copies of every layer in shared memory."""


def chip_is_present() -> bool:
    """Intel's tutorials ask in two ways. SLURM and LOIHI_GEN then get their defaults."""
    if present := bool(loihi.is_installed() or Loihi2.is_loihi2_available):
        Loihi2.set_environ_settings()
    return present


class SpikingNetwork(AbstractProcess):
    """Takes a sample every `plan.period` steps. Ports are in Lava's order: width, height, channel.

    Send `host.feeder`'s values to `inputs` in the first `plan.steps` steps of a period, and zeros
    in the rest. `outputs[name]` gives that layer's spikes from step `plan.sends[name]` on. Connect
    only the outputs you need: a chip has those of `plan.read`, as raw bits that `host.emitted`
    decodes. `stock_models` takes Lava's own CPU models, at their speed.
    """

    def __init__(self, plan: Plan, on_chip: bool = False, stock_models: bool = False) -> None:
        super().__init__()
        self.circuit, self.cpu_model = Circuit(plan), SpikingNetworkModel
        self.parts = {part: make(part, on_chip, stock_models) for part in self.circuit.parts}
        for source, target in self.circuit.wires:
            if isinstance(state := self.port(source), Var):
                self.parts[target[0]].connect_var(state)
            else:
                connect(self.port(source), self.port(target))
        seen = {link.sender: link.synapses.seen for link in plan.links}
        self.inputs: dict[Sender, InPort] = {}
        for sender in self.circuit.readers:
            shape = plan.network[sender].shape if isinstance(sender, str) else seen[sender]
            self.inputs[sender] = InPort(shape[::-1])
        self.outputs = {
            name: OutPort(self.port(port).shape)
            for name, port in self.circuit.outputs.items()
            if name in plan.read or not on_chip
        }
        name_members(self, "input", self.inputs.values())
        name_members(self, "output", self.outputs.values())
        raise_limits(len(self.parts))

    def port(self, port: Port) -> Any:
        return getattr(self.parts[port[0]], port[1])


@implements(proc=SpikingNetwork, protocol=LoihiProtocol)
class SpikingNetworkModel(AbstractSubProcessModel):
    def __init__(self, proc: SpikingNetwork) -> None:
        circuit = proc.circuit
        name_members(self, "part", proc.parts.values())
        for sender, port in proc.inputs.items():
            for reader in circuit.readers[sender] if port.in_connections else ():
                connect(port, proc.port(reader))
        for name, port in proc.outputs.items():
            if port.out_connections:
                proc.port(circuit.outputs[name]).connect(port)


def connect(source: Any, target: InPort) -> None:
    (source if source.shape == target.shape else source.reshape(target.shape)).connect(target)


def name_members(owner: object, prefix: str, members: Any) -> None:
    """Lava finds ports and sub-processes among attributes only."""
    for index, member in enumerate(members):
        setattr(owner, f"{prefix}{index}", member)


class _OurModels(dict):
    """Answers for a process that names its model, and spares Lava a search through our source."""

    def __bool__(self) -> bool:
        return True

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or bool(getattr(key, "cpu_model", None))

    def __missing__(self, key: Any) -> type:
        return key.cpu_model


def run_config(on_chip: bool = False) -> RunConfig:
    if on_chip:
        return Loihi2HwCfg(exception_proc_model_map=_OurModels())
    return Loihi2SimCfg(select_tag="fixed_pt", exception_proc_model_map=_OurModels())
