"""What a graph leaves open: where potentials start, its batch axes, and the options of `load`."""

import nir
import numpy as np
import pytest

import neurodeploy as nd
from neurodeploy.cli import main
from tests.sim.importers import graphs
from tests.sim.importers.graphs import DT, affine, ends, spikes, write_nir
from tests.sim.importers.test_nir_graphs import FLATTEN, conv, lif, pool

ONE = np.ones(2)
TAU = 10 * DT * ONE
LEAKY = nir.LIF(TAU, 10 * ONE, 0 * ONE, ONE)


def two_layers(folder):
    return write_nir(folder / "two.nir", ends([2], [2], a=LEAKY, b=LEAKY))


@pytest.mark.parametrize("reset", ["zero", "subtract", "multi-spike", "zero-delayed"])
@pytest.mark.parametrize(
    "build",
    [
        lambda rest: nir.LIF(TAU, 40 * ONE, rest, rest + 15, rest),
        lambda rest: nir.CubaLIF(TAU, TAU, 40 * ONE, rest, rest + 15, rest, 2 * ONE),
        lambda rest: nir.IF(4 * ONE / DT, rest + 15, rest),
    ],
    ids=["LIF", "CubaLIF", "IF"],
)
def test_a_neuron_starts_at_rest(build, reset, tmp_path):
    inputs, runs = np.stack([np.zeros((30, 2)), np.ones((30, 2))]), []
    for rest in (-65, 0):
        path = write_nir(tmp_path / "net.nir", ends([2], [2], a=build(rest * ONE)))
        runs.append(nd.simulate(nd.load(path, DT, reset=reset), inputs, "reference").fired)
    assert runs[0][0] == 0 < runs[0][1] == runs[1][1]


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_an_integrator_starts_at_rest(backend, tmp_path):
    rest = np.array([-65.0, 3])
    network = nd.load(write_nir(tmp_path / "li.nir", ends([2], [2], a=nir.LI(TAU, ONE, rest))), DT)
    run = nd.simulate(network, np.zeros((1, 5, 2)), backend, record="spikes")
    assert (run.spikes["a"] == rest).all() and (run.output == rest).all()


def dense(inputs):
    return lambda rng: {"w": affine(rng, 3, inputs), "n": lif(rng, 3)}


def before(rest, **nodes):
    return lambda rng: {key: make(rng) for key, make in nodes.items()} | rest(rng)


FLAT = before(dense(18), f=lambda _: FLATTEN)
READERS = {
    "dense": ([16], dense(16)),
    "neurons": ([16], lambda rng: {"n": lif(rng, 16)}),
    "scale, then dense": ([16], before(dense(16), s=lambda _: nir.Scale(np.full(1, 2.0)))),
    "a flattened vector": ([18], FLAT),
    "a flattened image": ([2, 3, 3], FLAT),
    "a flattened grey image": ([1, 3, 6], FLAT),
    "a pool": ([2, 6, 6], before(FLAT, p=lambda _: pool(nir.SumPool2d, 2, 2))),
    "Conv1d": ([2, 9], lambda rng: {"c": conv(rng, 3, 2, (3,)), "n": lif(rng, 3, 7)}),
    "Conv2d": ([1, 5, 5], lambda rng: {"c": conv(rng, 3, 1, (3, 3)), "n": lif(rng, 3, 3, 3)}),
}


@pytest.mark.parametrize("name", READERS)
def test_batch_and_time_axes_of_an_input_are_dropped(name, tmp_path):
    shape, build = READERS[name]
    outputs = []
    for leading in ([], [1], [4], [1, 40]):
        nodes = ends([*leading, *shape], [3], **build(np.random.default_rng(0)))
        network = nd.load(write_nir(tmp_path / "net.nir", nodes), DT, reset="zero")
        assert list(network.inputs[0].source_shape) == shape
        outputs.append(nd.simulate(network, spikes(2, 20, *shape), "reference").output)
    assert outputs[0].any() and all((each == outputs[0]).all() for each in outputs)


def test_axes_that_a_node_reads_are_kept(tmp_path):
    rng = np.random.default_rng(0)
    for nodes in (dense(64)(rng), {"n": lif(rng, 4, 16)}, {"n": lif(rng, 1)}):
        path = write_nir(tmp_path / "net.nir", ends([4, 16], [3], **nodes))
        assert nd.load(path, DT, reset="zero").inputs[0].source_shape == (4, 16)


def test_the_reset_in_force_is_said_and_kept(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.warns(UserWarning, match=r'two\.nir: .*reset="zero" is in force.*"subtract"'):
        nd.load(two_layers(tmp_path), DT)
    for command, said in (
        ("import two.nir zero.nir --dt 1e-4", 'Reset "zero": a spike sets'),
        ("import two.nir sub.nir --dt 1e-4 --reset subtract", 'Reset "subtract": the threshold'),
        ("import two.nir both.nir --tool snntorch --reset b=none", 'Reset "none" in b'),
        ("inspect both.nir", 'Reset "subtract" in a'),
    ):
        with pytest.raises(SystemExit, match=r"^0$"):
            main(command.split())
        assert said in " ".join(capsys.readouterr().out.split())
    assert nd.load("both.nir").metadata["imported"]["reset"] == {"a": "subtract", "b": "none"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reset": "soft"}, "no reset 'soft'. Choose from: zero, subtract"),
        ({"reset": {"c": "zero"}}, "reset names 'c', but the nodes that reset are: 'a', 'b'"),
        ({"tool": "brian"}, "no tool 'brian'. Choose from: nir, snntorch"),
        ({"tool": "rockpool"}, "written by Rockpool for dt=9.1"),
        ({"dt": "1e-4"}, "dt must be a positive time"),
    ],
)
def test_a_bad_option_is_named(options, message, tmp_path):
    with pytest.raises(nd.NeuroDeployError, match=f"two.nir.*{message}"):
        nd.load(two_layers(tmp_path), **{"dt": DT} | options)


def test_an_option_is_never_ignored_where_the_file_settles_it(tmp_path):
    nd.save(nd.load(two_layers(tmp_path), DT, reset="zero"), ours := tmp_path / "ours.nir")
    for path in (ours, graphs.netx_cuba(tmp_path)):
        assert nd.load(path, reset="zero").layers
        for options in ({"reset": "subtract"}, {"tool": "snntorch"}):
            with pytest.raises(nd.NeuroDeployError, match="the file fixes"):
                nd.load(path, **options)
    with pytest.warns(UserWarning, match="imported with dt=0.0001"):
        nd.load(ours, dt=1e-3)
    with pytest.warns(UserWarning, match="without graded_input"):
        nd.load(ours, graded_input=True)


@pytest.mark.parametrize(
    ("node", "dt", "message"),
    [
        (LEAKY, 1e-3, "as snnTorch writes it for dt=1e-4"),
        (nir.LIF(0.01 * ONE, ONE, 0 * ONE, ONE), 1e-6, "only 0.0001 of its input"),
        (nir.LIF(TAU, ONE, -65 * ONE, -50 * ONE), DT, "resets to 0, above its threshold"),
    ],
)
def test_a_suspect_node_is_pointed_out(node, dt, message, tmp_path):
    with pytest.warns(UserWarning, match=f"node 'a' .*{message}"):
        nd.load(write_nir(tmp_path / "net.nir", ends([2], [2], a=node)), dt, reset="zero")


@pytest.mark.parametrize("tau", [np.inf, -1, 0])
def test_an_impossible_time_constant_is_refused(tau, tmp_path):
    node = nir.LIF(tau * ONE, ONE, 0 * ONE, ONE)
    with pytest.raises(nd.NeuroDeployError, match=r"node 'a' has a tau of .*snnTorch"):
        nd.load(write_nir(tmp_path / "net.nir", ends([2], [2], a=node)), DT)
