import numpy as np
import pytest

import neurodeploy as nd
from neurodeploy_exporters import netx
from tests.exporters.chains import zero_reset_chain
from tests.exporters.lava.samples import residual
from tests.exporters.runners import run_netx_files
from tests.networks import random_inputs, random_network
from tests.sim.hardware.small_networks import SAME, chain, ones
from tests.small_classifier import classifier


def test_lava_dl_gives_the_same_outputs(tmp_path):
    seeds = {0: "direct", 3: "rate", 4: "poisson"}
    networks = [random_network(s, ("zero",), encoding=e, routes=False) for s, e in seeds.items()]
    cases = [(network, random_inputs(network)) for network in networks]
    network, images = zero_reset_chain()
    cases.append((network, images[:2]))
    paths = [nd.export(n, "netx", tmp_path / f"{i}.net", x) for i, (n, x) in enumerate(cases)]
    for (network, inputs), received in zip(cases, run_netx_files(*paths), strict=True):
        expected = nd.simulate(network, inputs, backend="reference").output
        np.testing.assert_array_equal(netx.output(network, received), expected)


def test_an_export_reads_back_with_the_same_spikes(tmp_path):
    network, images = zero_reset_chain()
    again = nd.load(nd.export(network, "netx", tmp_path / "net.net"))
    currents = netx.feed(network, images[:1]).T[None]
    found, wanted = (
        nd.simulate(each, inputs, backend="reference", record="spikes").spikes.values()
        for each, inputs in ((again, currents), (network, images[:1]))
    )
    for one, other in zip(found, wanted, strict=True):
        np.testing.assert_array_equal(one, other)


@pytest.mark.parametrize("shape", [(2, 4, 3, 9), (3, 4, 2, 4)])
def test_a_transposed_or_short_recording_is_refused(shape):
    network = chain((1, 4, 3), ones(2, 1, SAME))
    assert netx.output(network, np.zeros((3, 4, 2, 9))).shape == (2, 2, 4, 3)
    with pytest.raises(nd.NeuroDeployError, match=r"\(3, 4, 2\), and then at least 5 steps"):
        netx.output(network, np.zeros(shape))


def test_a_refusal_names_each_layer_and_the_setting_that_works(tmp_path):
    network = classifier()[1]
    with pytest.raises(nd.NeuroDeployError) as refusal:
        nd.export(network, "netx", tmp_path / "net.net")
    assert list(refusal.value.blockers) == [each.name for each in network.layers if each.spiking]
    assert all('reset="zero"' in reason for reason in refusal.value.blockers.values())


def test_a_shortcut_is_refused_whatever_its_reset(tmp_path):
    with pytest.raises(nd.NeuroDeployError, match="sum: NetX is a chain"):
        nd.export(residual(), "netx", tmp_path / "net.net")
