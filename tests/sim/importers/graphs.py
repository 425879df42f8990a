"""Files as other tools write them."""

import h5py
import nir
import numpy as np

import neurodeploy as nd

DT = 1e-4


def write_nir(path, nodes, edges=None):
    """Without `edges`, the nodes are a chain."""
    edges = edges or list(zip(nodes, list(nodes)[1:], strict=False))
    nir.write(path, nir.NIRGraph(nodes, edges, type_check=False))
    return path


def ends(inputs, outputs, **nodes):
    return {"in": nir.Input(np.array(inputs)), **nodes, "out": nir.Output(np.array(outputs))}


def affine(rng, outputs, inputs, gain=1.0):
    weight, bias = rng.normal(0.1, 0.5, (outputs, inputs)), rng.normal(0, 0.05, outputs)
    return nir.Affine((gain * weight).astype(np.float32), bias.astype(np.float32))


def cuba(rng, size, **levels):
    """Neurons that all differ."""
    tau_syn, tau_mem = rng.uniform(2, 6, (2, size)) * DT
    levels = {"v_leak": np.zeros(size), "v_threshold": rng.uniform(0.8, 1.2, size), **levels}
    return nir.CubaLIF(tau_syn, tau_mem, r=np.full(size, 2.0), w_in=np.full(size, 2.0), **levels)


def spikes(*shape, seed=0):
    return (np.random.default_rng(seed).random(shape) < 0.3).astype(np.float32)


def recurrent_nodes(rng):
    nodes = ends(
        [6],
        [3],
        first=affine(rng, 8, 6),
        hidden=cuba(rng, 8, v_leak=rng.uniform(0, 0.5, 8), v_reset=rng.uniform(-0.3, 0.3, 8)),
        second=affine(rng, 3, 8),
        last=nir.LI(np.full(3, 5 * DT), np.ones(3), np.full(3, 0.1)),
    )
    chain = list(zip(nodes, list(nodes)[1:], strict=False))
    loop = [("hidden", "loop"), ("loop", "hidden")]
    return nodes | {"loop": affine(rng, 8, 8, -0.3)}, chain + loop


def recurrent(folder):
    """CubaLIF neurons in a loop, read out by leaky integrators."""
    path = write_nir(folder / "rnn.nir", *recurrent_nodes(np.random.default_rng(0)))
    return nd.load(path, DT, tool="nir")


def write_netx(path, *layers):
    with h5py.File(path, "w") as file:
        for index, layer in enumerate(layers):
            for key, value in layer.items():
                parts = value.items() if key == "neuron" else [("", value)]
                for inner, each in parts:
                    file[f"layer/{index}/{key}/{inner}".rstrip("/")] = each
    return path


def netx_dense(seed, outputs, inputs, **neuron):
    rng = np.random.default_rng(seed)
    weight, bias = 2 * rng.integers(-20, 30, (outputs, inputs)), rng.integers(-8, 8, outputs)
    return {"type": "dense", "shape": [outputs], "weight": weight, "bias": bias, "neuron": neuron}


def netx_cuba(folder, **changes):
    neuron = {"type": "CUBA", "iDecay": 1500, "vDecay": 400, "vThMant": 150}
    layers = netx_dense(0, 8, 6, **neuron), netx_dense(1, 3, 8, **neuron) | changes
    del layers[0]["bias"]  # So that it is stock in Lava.
    return write_netx(folder / "cuba.net", *layers)


def netx_sigma_delta(folder):
    neuron = {"type": "SDNN", "vThMant": 1}
    source = {"type": "input", "shape": [6], "neuron": neuron}
    layers = netx_dense(0, 8, 6, **neuron), netx_dense(1, 3, 8, **neuron, sigma_output=True)
    return write_netx(folder / "sdnn.net", source, *layers)
