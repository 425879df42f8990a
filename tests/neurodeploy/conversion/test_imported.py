"""What `quantise` keeps, and what it says of the rest."""

import subprocess
import sys
from dataclasses import replace

import nir
import numpy as np
import pytest

import neurodeploy as nd
from neurodeploy.cli import main
from neurodeploy.tasks.held_out import output_error, split
from neurodeploy_exporters.lava import needs_microcode
from tests.exporters.runners import assert_target_matches
from tests.sim.importers.graphs import DT, ends, write_nir
from tests.sim.nir_io.test_round_trip import assert_equal

pytestmark = pytest.mark.filterwarnings("ignore:The network loses accuracy")

RNG = np.random.default_rng(0)
FIRST, SECOND = RNG.normal(0.02, 0.25, (32, 16)), RNG.normal(0.02, 0.25, (5, 32))


def trains(samples, steps=40, size=16, seed=0, peak=0.6):
    rng = np.random.default_rng(seed)
    rates = peak * rng.random((samples, 1, size))
    return (rng.random((samples, steps, size)) < rates).astype(np.float32)


def leaky(size, beta):
    r = np.full(size, 1 / (1 - beta))
    return nir.LIF(r * DT, r, np.zeros(size), np.ones(size))


def mlp(folder, first=FIRST, second=SECOND, beta=0.9, reset="subtract", **options):
    hidden = {"a": nir.Linear(first), "hidden": leaky(len(first), beta)}
    last = {"b": nir.Linear(second), "last": leaky(len(second), 0.9)}
    path = write_nir(folder / "mlp.nir", ends(first.shape[1:], [len(second)], **hidden, **last))
    return nd.load(path, DT, reset=reset, **options)


def with_weight(value, place):
    weight = FIRST.copy()
    weight[place] = value
    return weight


def loss(network, source, inputs):
    """The agreement and the error."""
    ours, theirs = (nd.simulate(each, inputs, "cpu").output for each in (network, source))
    return np.mean(ours.argmax(1) == theirs.argmax(1)), output_error([ours], [theirs])


def plainly_rounded(network):
    """Each set of weights on 8 bits, and all else exact."""

    def rounded(connection):
        weight = connection.weights.weight
        step = np.abs(weight).max() / 127
        weights = replace(connection.weights, weight=np.rint(weight / step) * step)
        return replace(connection, weights=weights)

    layers = (replace(x, connections=tuple(map(rounded, x.connections))) for x in network.layers)
    return replace(network, layers=tuple(layers))


def test_the_loss_is_measured_on_samples_that_were_not_fitted(tmp_path, capsys):
    source, inputs = mlp(tmp_path), trains(60)
    network, (_, held) = nd.quantise(source, inputs), split(60, seed=0)
    stored = network.metadata["conversion"]["held_out"]
    agreement, error = loss(network, source, inputs[held])
    assert stored == {"agreement": agreement, "error": pytest.approx(error, rel=0.3), "samples": 12}
    assert f"On 12 held-out samples: agreement {agreement:.1%}" in capsys.readouterr().err
    assert "conversion" not in source.metadata
    inputs[held] = trains(12, seed=1)
    other = nd.quantise(source, inputs)
    assert_equal(other.layers, network.layers)
    assert other.metadata["conversion"]["held_out"] != stored


@pytest.mark.parametrize(("samples", "data"), [(0, "random spikes"), (1, "random inputs")])
def test_with_nothing_to_hold_out_it_says_what_it_measured_on(samples, data, tmp_path, capsys):
    source = mlp(tmp_path)
    network = nd.quantise(source, trains(samples) if samples else None)
    assert network.metadata["conversion"]["measured_on"] == data
    assert f"on {data}" in capsys.readouterr().err
    assert loss(network, source, trains(100))[1] < 0.2


@pytest.mark.parametrize(
    ("outlier", "scaling", "microcode"), [(0, "layer", 0), (-20, "weight", 0), (-2000, "neuron", 2)]
)
def test_the_scaling_is_as_fine_as_the_weights_need(outlier, scaling, microcode, tmp_path):
    source = mlp(tmp_path, with_weight(outlier, (0, 0)), reset="zero")
    network, unseen = nd.quantise(source, trains(80)), trains(200, seed=1)
    assert network.metadata["conversion"]["scaling"] == scaling
    assert len(needs_microcode(network)) == microcode
    assert loss(network, source, unseen)[1] < 0.2
    if outlier:
        assert loss(plainly_rounded(source), source, unseen)[1] > 0.4


def test_several_exponents_cost_no_events_and_run_in_lava(tmp_path):
    source, inputs = mlp(tmp_path, with_weight(-20, (0, 0))), trains(20)
    network = nd.quantise(source, inputs, "weight")
    pieces = [each.weights.weight for each in network.layers[0].connections]
    assert len(pieces) > 1 and np.count_nonzero(pieces, axis=0).max() == 1
    assert not needs_microcode(network)
    assert_target_matches("lava", network, inputs[:1], tmp_path)


def test_netx_holds_one_exponent(tmp_path):
    source, inputs = mlp(tmp_path, reset="zero"), trains(20)
    with pytest.raises(nd.NeuroDeployError, match=r'hidden: .*scaling="layer"'):
        nd.export(nd.quantise(source, inputs, "weight"), "netx", tmp_path / "net.net")
    assert_target_matches("netx", nd.quantise(source, inputs), inputs[:1], tmp_path)


def test_pruned_weights_and_round_numbers_stay_exact(tmp_path):
    weight = np.round(2 * FIRST) / 2
    nodes = ends([16], [32], a=nir.Linear(weight), b=nir.IF(np.ones(32), np.ones(32)))
    source = nd.load(write_nir(tmp_path / "if.nir", nodes), reset="subtract")
    network = nd.quantise(source, trains(20))
    assert loss(network, source, trains(20, seed=1)) == (1, 0)
    assert (
        (network.layers[0].connections[0].weights.weight[..., 0, 0] == 0) == (weight == 0)
    ).all()


def test_graded_input_beyond_the_fitted_range_gets_room(tmp_path):
    source, inputs = mlp(tmp_path, graded_input=True), 0.7 * trains(40)
    inputs[split(40, seed=0)[1][0], 5] *= 50
    assert loss(nd.quantise(source, inputs), source, inputs)[1] < 0.2


def test_a_wide_graded_input_and_samples_of_unlike_lengths(tmp_path):
    rng = np.random.default_rng(0)
    source = mlp(tmp_path, rng.uniform(-0.05, 0.05, (32, 2500)), graded_input=True)
    inputs = [rng.random((10, steps, 2500)) for steps in (6, 9)]
    assert loss(nd.quantise(source, inputs), source, inputs)[1] < 0.2


def test_a_useless_result_is_an_error_unless_its_scaling_is_stated(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    source = mlp(tmp_path, with_weight(-1e8, np.s_[:, 0]))
    np.save("x.npy", trains(40) * (np.arange(16) > 0))
    command = "import mlp.nir chip.nir --tool snntorch --quantise --inputs x.npy"
    with pytest.raises(SystemExit, match=r"^1$"):
        main(command.split())
    message = capsys.readouterr().err
    assert "Layer 'hidden' loses most. A weight or bias of 100,000,000 times" in message
    assert "To have it anyway, state scaling=" in message and not (tmp_path / "chip.nir").exists()
    with pytest.raises(SystemExit, match=r"^0$"):
        main([*command.split(), "--scaling", "weight"])
    assert "Warning: The network is useless" in capsys.readouterr().err
    assert nd.load("chip.nir").metadata["conversion"]["held_out"]["error"] > 0.5
    with pytest.raises(nd.NeuroDeployError, match="no scaling 'best'"):
        nd.quantise(source, scaling="best")


def test_a_leak_too_slow_for_the_chip_is_named(tmp_path):
    nodes = ends([1], [1], slow=nir.LI(np.full(1, 2700 * DT), np.full(1, 2700), np.zeros(1)))
    source = nd.load(write_nir(tmp_path / "li.nir", nodes), DT)
    with pytest.warns(UserWarning, match=r"'slow' loses most\. Its time constant of 2,700 steps"):
        nd.quantise(source, trains(10, steps=4000, size=1))


@pytest.mark.parametrize("reset", ["subtract", "zero"])
def test_the_keyword_network_beats_plain_rounding(reset, data):
    folder = data / "trained_snns"
    source = nd.load(folder / "keywords.nir", DT, reset=reset)
    inputs = np.load(folder / "keywords_inputs.npz")["inputs"]
    rest = inputs[40:].reshape(-1, 20)
    unseen = np.stack([rest[start : start + 200] for start in range(0, len(rest) - 200, 9)])
    agreement, error = loss(nd.quantise(source, inputs[:40]), source, unseen)
    plain = loss(plainly_rounded(source), source, unseen)
    assert agreement > max(0.9, plain[0] + 0.1) and error < 0.7 * plain[1]


def test_the_braille_network_beats_plain_rounding(data):
    source = nd.load(data / "nir_paper/03_rnn/braille_noDelay_bias_zero.nir", DT, reset="zero")
    inputs, unseen = (trains(count, 256, 12, count, peak=0.2) for count in (60, 300))
    agreement, error = loss(nd.quantise(source, inputs), source, unseen)
    assert agreement > 0.9 and error < 0.7 * loss(plainly_rounded(source), source, unseen)[1]


def test_quantising_needs_no_torch():
    code = "import sys, neurodeploy; neurodeploy.quantise; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_parity_and_the_report_take_the_floating_point_network_as_the_source(tmp_path):
    source, unseen = mlp(tmp_path), trains(60, seed=1)
    network = nd.quantise(source, trains(100))
    for given in (source, tmp_path / "mlp.nir"):
        found = nd.parity(given, network, unseen)
        assert (found.agreement, found.error) == pytest.approx(loss(network, source, unseen))
        assert found.steps == 40 and all(0 < each.error < 0.3 for each in found.layers)
    report = nd.diagnose(source, network, [unseen[:5], unseen[5:9, :25]])
    assert report.parity.samples == 9 and report.errors.finding.layer in ("hidden", "last")
    report.save(tmp_path / "report.html")
    assert "against source activation" in (tmp_path / "report.html").read_text()


def test_deploy_quantises_a_spiking_network_and_checks_it_in_lava(tmp_path):
    mlp(tmp_path)
    data = trains(100), trains(20, seed=1), tmp_path / "out"
    result = nd.deploy(tmp_path / "mlp.nir", *data, dt=DT, reset="subtract")
    assert result.lava.matched and result.parity.agreement > 0.8
    assert nd.load(tmp_path / "out" / "network.nir").is_integer
    with pytest.raises(nd.NeuroDeployError, match="'steps' does not apply"):
        nd.deploy(tmp_path / "mlp.nir", *data, overwrite=True, steps=8)
