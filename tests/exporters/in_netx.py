"""Runs NetX files in lava-dl's own loader, under Lava's Python: LAVA_DL FILE...

Each file holds its feed. What the last layer sends is saved beside it.
"""

import sys
from unittest import mock

import lava.proc.conv.utils  # noqa: F401 (it must find that there is no torch)

sys.path.append(sys.argv[1])
# The loader imports these, but uses them only for resonators and for live input.
sys.modules["torch"] = sys.modules["lava.lib.dl.slayer.neuron.rf"] = mock.MagicMock()

import h5py  # noqa: E402
import numpy as np  # noqa: E402
from lava.lib.dl import netx  # noqa: E402
from lava.magma.core.run_conditions import RunSteps  # noqa: E402
from lava.magma.core.run_configs import Loihi2SimCfg  # noqa: E402
from lava.proc.io import sink, source  # noqa: E402

for path in sys.argv[2:]:
    with h5py.File(path) as file:
        host = {key: value[()] for key, value in file["neurodeploy"].items()}
    options = {
        key: int(host[key]) for key in ("reset_interval", "reset_offset", "input_message_bits")
    }
    net = netx.hdf5.Network(path, **options)
    first, last = net.in_layer, net.out_layer
    entry = first.neuron.a_in if first.block == "Input" else net.inp
    source.RingBuffer(data=host["feed"]).s_out.connect(entry)
    steps = int(host["feed"].shape[-1] + host["delay"])
    probe = sink.RingBuffer(shape=last.shape, buffer=steps)
    (last.synapse.a_out if host["read_current"] else net.out).connect(probe.a_in)
    net.run(RunSteps(steps), Loihi2SimCfg(select_tag="fixed_pt"))
    np.save(f"{path}.npy", probe.data.get())
    net.stop()
