"""Runs a bundle as if Intel's extension were installed: mock_chip.py INPUT_LAG [arguments].

The adapters take the arguments that Intel's examples pass, and no others. What crosses to the
"chip" is counted in the file `messages`. Copy it into a bundle, and run it there.
"""

import os
import sys
from types import SimpleNamespace

import lava.proc
from lava.proc.conv.process import Conv
from spiking_network import command
from spiking_network.on_lava import adapters, models, process

LAG = int(sys.argv.pop(1))


class Counting(adapters.InputModel):
    def send(self, values):
        if values.any():
            with open("messages", "a") as file:
                print(self.proc_params["shape"], self.time_step, file=file)
        super().send(values)


def adapter(model, lag):
    def make(shape, num_message_bits=0):
        made = adapters.Adapter(shape, lag=lag, layer="output")
        made.cpu_model = model
        return made

    return make


class Hardware(process.Loihi2SimCfg):
    def __init__(self, exception_proc_model_map):
        exception_proc_model_map[Conv] = models.MendedConv  # A chip heeds the exponent.
        super().__init__(select_tag="fixed_pt", exception_proc_model_map=exception_proc_model_map)


spike = SimpleNamespace(
    PyToNxAdapter=adapter(Counting, LAG),
    PyToN3ConvAdapter=adapter(Counting, LAG),
    NxToPyAdapter=adapter(adapters.OutputModel, 1),
)
lava.proc.embedded_io = SimpleNamespace(spike=spike)
compiler = SimpleNamespace(CompilerOptions=SimpleNamespace())
sys.modules["lava.magma.compiler.subcompilers.nc.ncproc_compiler"] = compiler
process.Loihi2HwCfg = Hardware
status = command.main()
print("LOIHI_GEN is", os.environ["LOIHI_GEN"])
sys.exit(status)
