"""Our NIR files, in other tools."""

import nir
import numpy as np
import pytest

import neurodeploy as nd
from neurodeploy_sim.core.encoding import encode
from neurodeploy_sim.core.simulation import decode
from tests.exporters.chains import zero_reset_chain
from tests.exporters.importers import in_norse, in_sinabs

pytestmark = pytest.mark.filterwarnings("ignore:nirtorch.load is being deprecated")


def outputs(encoding, importer, folder, **options):
    """The other tool's outputs, and ours."""
    network, images = zero_reset_chain(encoding)
    nd.save(network, path := folder / "net.nir")
    kinds = {type(node).__name__ for node in nir.read(path).nodes.values()}
    assert kinds == {"Input", "Conv2d", "IF", "SumPool2d", "Flatten", "Affine", "Output"}
    trains = encode(network.inputs[0], images).block(0, network.steps).astype(np.float32)
    weights = network.readout_weights(network.steps)
    weighted = np.tensordot(weights, importer(path, trains, **options), (0, 1))[..., None, None]
    ours = nd.simulate(network, images, backend="reference").output
    assert len(set(ours.argmax(1))) == 10
    return decode(network, {network.layers[-1].name: weighted}, weights), ours


@pytest.mark.parametrize("encoding", ["rate", "direct"])
@pytest.mark.parametrize("importer", [in_norse, in_sinabs])
def test_the_outputs_are_equal(importer, encoding, tmp_path):
    theirs, ours = outputs(encoding, importer, tmp_path, rounding=encoding == "direct")
    np.testing.assert_array_equal(theirs, ours)


def test_without_the_hosts_rounding_few_predictions_move(tmp_path):
    theirs, ours = outputs("direct", in_norse, tmp_path)
    assert (theirs.argmax(1) == ours.argmax(1)).mean() >= 0.9
