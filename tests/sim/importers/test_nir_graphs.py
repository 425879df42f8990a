"""Graphs built here, against their equations evaluated node by node."""

import nir
import numpy as np
import pytest
import torch
from torch.nn import functional

import neurodeploy as nd
from neurodeploy.cli import main
from neurodeploy_sim.core.synapses import Route
from tests.networks import assert_same_run
from tests.sim.importers import graphs
from tests.sim.importers.graphs import DT, affine, ends, spikes, write_nir


def evaluate(node, x, state):
    """One node for one step. Tensors have the batch first."""
    p = {key: torch.tensor(v, dtype=x.dtype) for key, v in vars(node).items() if hasattr(v, "ndim")}
    match type(node).__name__:
        case "Affine" | "Linear":
            return x @ p["weight"].T + p.get("bias", 0)
        case "Conv1d" | "Conv2d":
            conv = functional.conv1d if x.ndim == 3 else functional.conv2d
            return conv(
                x, p["weight"], p["bias"], node.stride, node.padding, node.dilation, node.groups
            )
        case "SumPool2d" | "AvgPool2d":
            sizes = (tuple(each) for each in (node.kernel_size, node.stride, node.padding))
            divisor = 1 if isinstance(node, nir.SumPool2d) else None
            return functional.avg_pool2d(x, *sizes, divisor_override=divisor)
        case "Flatten":
            return x.flatten(1)
        case "Scale":
            return x * p["scale"]
        case "Threshold":
            return (x > p["threshold"]).double()
        case "Delay":
            past = state.setdefault("past", [])
            past.insert(0, x)
            return sum(each * ((p["delay"] / DT).round() == age) for age, each in enumerate(past))
        case "Input" | "Output":
            return x
    v = state.get("v", p.get("v_leak", 0))
    if "tau_syn" in p:
        i = state.get("i", 0)
        x = state["i"] = i + DT / p["tau_syn"] * (p["w_in"] * x - i)
    tau = p.get("tau_mem", p.get("tau"))
    v = state["v"] = v + DT * (p["r"] * x if tau is None else (p["v_leak"] - v + p["r"] * x) / tau)
    if "v_threshold" not in p:
        return v
    state["v"] = torch.where(v > p["v_threshold"], p["v_reset"], v)
    return (v > p["v_threshold"]).double()


def expected_output(nodes, edges, order, inputs):
    """An edge from later in `order` brings the last step's value."""
    values, states, outputs = {}, {name: {} for name in nodes}, []
    for step in torch.tensor(inputs, dtype=torch.float64).unbind(1):
        for name in order:
            arriving = [values.get(source, 0) for source, target in edges if target == name]
            values[name] = evaluate(nodes[name], sum(arriving) if arriving else step, states[name])
        outputs.append(values["out"])
    return torch.stack(outputs).mean(0).numpy()


def check(nodes, folder, edges=None, order=None):
    edges = edges or list(zip(nodes, list(nodes)[1:], strict=False))
    network = nd.load(write_nir(folder / "graph.nir", nodes, edges), DT)
    inputs = spikes(3, 30, *nodes["in"].input_type["input"])
    run = nd.simulate(network, inputs, backend="reference", record="spikes")
    expected = expected_output(nodes, edges, order or list(nodes), inputs)
    np.testing.assert_allclose(run.output, expected, rtol=1e-4, atol=1e-5)
    assert len(np.unique(expected)) > 2
    nd.save(network, folder / "again.nir")
    again = nd.load(folder / "again.nir")
    assert_same_run(nd.simulate(again, inputs, backend="reference", record="spikes"), run)
    if any(isinstance(s, Route) for _, each in network.connections for s in each.wiring):
        return  # NIR cannot unflatten.
    # What was saved is standard NIR that says the same, at a step of 1.
    saved = nir.read(folder / "again.nir", type_check=False)
    plain = nd.load(write_nir(folder / "plain.nir", saved.nodes, saved.edges), dt=1)
    found = nd.simulate(plain, inputs, backend="reference").output
    np.testing.assert_allclose(found.reshape(expected.shape), expected, rtol=1e-4, atol=1e-5)


def lif(rng, *shape):
    tau, r = rng.uniform(2, 9, shape) * DT, rng.uniform(2, 4, shape)
    return nir.LIF(tau, r, rng.uniform(0, 0.3, shape), rng.uniform(0.5, 1, shape))


def conv(rng, outputs, inputs, kernel, stride=1, padding=0, dilation=1, groups=1):
    weight, bias = rng.normal(0.1, 0.4, (outputs, inputs // groups, *kernel)), rng.random(outputs)
    kind, size = (nir.Conv1d, 9) if len(kernel) == 1 else (nir.Conv2d, (9, 9))  # We infer sizes.
    return kind(size, weight, stride, padding, dilation, groups, bias / 10)


def pool(kind, size, stride, padding=0):
    return kind(*(np.array([each, each]) for each in (size, stride, padding)))


FLATTEN = nir.Flatten(np.array([1]), 0)
CHAINS = {
    "pools before and after convolutions": lambda rng: ends(
        *([2, 10, 12], [3]),
        a=conv(rng, 4, 2, (3, 2), (1, 2), (1, 0), groups=2),
        b=pool(nir.AvgPool2d, 2, 2),
        c=lif(rng, 4, 5, 3),
        d=pool(nir.SumPool2d, 2, 1, 1),
        e=FLATTEN,
        f=affine(rng, 3, 96, 0.1),
        g=nir.IF(np.full(3, 1 / DT), np.ones(3)),
    ),
    "weights after weights": lambda rng: ends(
        *([2, 6, 6], [3]),
        a=conv(rng, 3, 2, (2, 2), padding="same"),
        b=conv(rng, 2, 3, (3, 3), padding=1, dilation=2),
        c=FLATTEN,
        d=lif(rng, 32),
        e=affine(rng, 3, 32),
    ),
    "one dimension, and scales": lambda rng: ends(
        *([2, 9], [3, 4]),
        a=nir.Scale(rng.uniform(0.5, 2, (2, 9))),
        b=conv(rng, 3, 2, (3,), 2),
        c=nir.CubaLI(*rng.uniform(2, 5, (2, 3, 1)).repeat(4, 2) * DT, *np.ones((2, 3, 4))),
        d=nir.Threshold(np.full((3, 4), 1.3)),
    ),
    "delays": lambda rng: ends(
        *([5], [4]),
        a=nir.Delay(np.array([0, 1, 1, 4, 2]) * DT),
        b=affine(rng, 4, 5),
        c=nir.Delay(np.full(4, 3 * DT)),
        d=nir.I(np.full(4, 0.1 / DT)),
    ),
}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_follows_its_equations(name, tmp_path):
    check(CHAINS[name](np.random.default_rng(0)), tmp_path)


def test_a_shortcut_and_a_loop_follow_their_equations(tmp_path):
    rng = np.random.default_rng(1)
    nodes, edges = graphs.recurrent_nodes(rng)
    nodes |= {"skip": affine(rng, 3, 6), "loop": nir.Linear(nodes["loop"].weight)}
    order = ["in", "first", "hidden", "loop", "second", "skip", "last", "out"]
    check(nodes, tmp_path, [*edges, ("in", "skip"), ("skip", "last")], order)


def test_a_nested_graph_runs_as_the_flat_one(tmp_path):
    nodes, _ = graphs.recurrent_nodes(np.random.default_rng(0))
    inner = ends([8], [8], lif=nodes["hidden"], w=nodes.pop("loop"))
    edges = [("in", "lif"), ("lif", "w"), ("w", "lif"), ("lif", "out")]
    nodes["hidden"] = nir.NIRGraph(inner, edges)
    nested, inputs = nd.load(write_nir(tmp_path / "nested.nir", nodes), DT), spikes(2, 30, 6)
    flat = nd.simulate(graphs.recurrent(tmp_path), inputs)
    np.testing.assert_array_equal(nd.simulate(nested, inputs).output, flat.output)
    assert [layer.name for layer in nested.layers] == ["hidden/lif", "last"]


@pytest.mark.parametrize("peak", [None, 0.01, 300])
def test_quantising_keeps_the_outputs_and_their_units(peak, tmp_path):
    nodes, edges = graphs.recurrent_nodes(np.random.default_rng(0))
    inputs = spikes(8, 60, 6)
    if peak:
        inputs *= peak * np.random.default_rng(1).random(inputs.shape, np.float32)
        nodes["first"].weight *= 2 / peak
    network = nd.load(write_nir(tmp_path / "rnn.nir", nodes, edges), DT, graded_input=bool(peak))
    chip = nd.quantise(network, inputs)
    found, wanted = (nd.simulate(each, inputs) for each in (chip, network))
    assert chip.is_integer and found.macs.any() == wanted.macs.any() == bool(peak)
    np.testing.assert_allclose(found.output, wanted.output, atol=0.1 * np.abs(wanted.output).max())


def test_quantising_makes_room_for_the_inputs_it_is_given(tmp_path):
    nodes = ends([1], [1], a=nir.Linear(np.ones((1, 1))), b=nir.I(np.ones(1)))
    network, inputs = nd.load(write_nir(tmp_path / "sum.nir", nodes)), np.ones((1, 1500, 1))
    with pytest.raises(nd.NeuroDeployError, match="'b' left the chip's"):
        nd.simulate(nd.quantise(network), inputs)
    assert nd.simulate(nd.quantise(network, inputs), inputs).output == pytest.approx(750, rel=0.01)


def test_real_numbers_between_layers_are_not_quantised(tmp_path):
    nodes = CHAINS["weights after weights"](np.random.default_rng(0))
    with pytest.raises(nd.NeuroDeployError, match=r"b/relay0: it has no threshold"):
        nd.quantise(nd.load(write_nir(tmp_path / "graph.nir", nodes), DT))


def test_likely_mistakes_are_pointed_out(tmp_path):
    path = write_nir(tmp_path / "if.nir", ends([2], [2], a=nir.IF(np.ones(2), np.ones(2))))
    with pytest.warns(UserWarning, match="for dt=1"):
        nd.load(path, dt=DT)
    with pytest.warns(UserWarning, match="graded_input"):
        nd.simulate(nd.load(path), np.full((1, 2), 0.5), backend="reference")


def test_events_are_counted_in_steps(tmp_path):
    nodes = ends([2, 3, 4], [2, 3, 4], a=nir.IF(*np.ones((2, 2, 3, 4))))
    network = nd.load(write_nir(tmp_path / "if.nir", nodes))
    rows = np.array([(3, 2, 1, 0.3), (3, 2, 1, 0.39), (0, 1, 0, 0)])
    structured = np.rec.fromarrays(rows.T, names="x,y,p,t")
    counts = nd.bin_events(network, [rows, structured], dt=0.1)
    assert counts.shape == (2, 4, 2, 3, 4) and counts.sum() == 6
    assert (counts[:, 3, 1, 2, 3] == 2).all() and counts[:, 0, 0, 1, 0].all()
    for events, message in ((rows + 1, "has the shape"), (-rows, "negative"), (rows[0], "columns")):
        with pytest.raises(nd.NeuroDeployError, match=message):
            nd.bin_events(network, events, dt=0.1)
    with pytest.raises(nd.NeuroDeployError, match="unit of the events' times"):
        nd.bin_events(network, rows, dt=1e-9)
    with pytest.raises(nd.NeuroDeployError, match="x is not a whole number"):
        nd.bin_events(network, rows[:, ::-1], dt=0.1)
    with pytest.raises(nd.NeuroDeployError, match="steps must be an integer"):
        nd.bin_events(network, rows, dt=0.1, steps=1e2)


def test_early_exit_takes_its_steps_from_the_time_axis(tmp_path):
    network, inputs = graphs.recurrent(tmp_path), spikes(2, 120, 6)
    unsure = nd.simulate(network, inputs, backend="reference", early_exit=1 - 1e-6)
    assert_same_run(unsure, nd.simulate(network, inputs, backend="reference"))


def test_samples_may_differ_in_length_unless_their_trains_are_recorded(tmp_path):
    network, inputs = graphs.recurrent(tmp_path), [spikes(1, 5, 6), spikes(1, 9, 6)]
    assert nd.simulate(network, inputs, backend="reference").steps.tolist() == [5, 9]
    with pytest.raises(nd.NeuroDeployError, match="5 to 9 steps"):
        nd.simulate(network, inputs, backend="reference", record="spikes")


def test_the_command_line_imports_and_then_simulates(tmp_path, monkeypatch):
    network, inputs = graphs.recurrent(tmp_path), spikes(2, 30, 6)
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", inputs.astype(np.uint8))
    for command in (
        "import rnn.nir chip.nir --dt 1e-4 --quantise --inputs x.npy",
        "simulate chip.nir x.npy --out run.npz",
    ):
        with pytest.raises(SystemExit, match=r"^0$"):
            main(command.split())
    expected = nd.simulate(nd.quantise(network, inputs), inputs).output
    np.testing.assert_array_equal(np.load("run.npz")["output"], expected)
