import subprocess
import sys

import h5py
import numpy as np
import pytest

from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.importers.loading import load
from neurodeploy_sim.nir_io import save
from tests.sim.nir_io.test_round_trip import small_cnn

WEIGHT = "node/nodes/n1_a_conv_in0/weight"
MANIFEST = "node/metadata/neurodeploy/manifest"


@pytest.fixture
def path(tmp_path):
    save(small_cnn("subtract"), tmp_path / "net.nir")
    return tmp_path / "net.nir"


def edit(path, name, change):
    with h5py.File(path, "r+") as file:
        value = change(file[name][()])
        del file[name]
        if value is not None:
            file[name] = value


def test_the_network_comes_from_the_nodes(path):
    edit(path, WEIGHT, np.ones_like)
    assert (load(path).layers[0].connections[0].weights.weight == 1).all()


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        (WEIGHT, lambda weight: weight + 0.5, "n1_a_conv_in0' was changed"),
        (WEIGHT, lambda weight: None, "'weight' is missing"),
        (WEIGHT, lambda weight: h5py.SoftLink("/node"), "links are not followed"),
        ("node/nodes/n1_a_conv/r", lambda r: 2 * r, "n1_a_conv' was changed"),
        ("node/edges", lambda edges: edges[1:], "edges were changed"),
        ("node/metadata/neurodeploy/format", lambda _: 99, "format 99.*Upgrade"),
        (MANIFEST, lambda text: text[:-9], "damaged"),
        (MANIFEST, lambda text: text.replace(b"Gather", b"eval"), "no known type"),
        (MANIFEST, lambda text: text.replace(b"[0,1,2]", b"[0,1,9]"), "cannot run 'flat'"),
    ],
)
def test_an_edit_that_cannot_be_honoured_is_refused(path, name, change, message):
    edit(path, name, change)
    with pytest.raises(NeuroDeployError, match=f"net.nir.*{message}"):
        load(path)


def test_any_changed_byte_is_noticed(path):
    content = path.read_bytes()
    for place in np.random.default_rng(0).integers(len(content) - 30, size=100):
        path.write_bytes(content[:place] + bytes([content[place] ^ 4]) + content[place + 1 :])
        with pytest.raises(NeuroDeployError, match=r"damaged|not a NIR file"):
            load(path)


@pytest.mark.parametrize(("kept", "message"), [(0, "not a NIR file"), (5000, "cut short")])
def test_a_truncated_file_is_refused(path, kept, message):
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(NeuroDeployError, match=message):
        load(path)


def test_a_missing_file_and_a_folder_are_refused(tmp_path):
    with pytest.raises(NeuroDeployError, match="No such file"):
        load(tmp_path / "absent.nir")
    with pytest.raises(NeuroDeployError, match="not a NIR file"):
        load(tmp_path)
    with pytest.raises(NeuroDeployError, match="is a folder"):
        save(small_cnn("zero"), tmp_path)


def test_a_file_is_only_replaced_on_request(path):
    with pytest.raises(NeuroDeployError, match="exists already"):
        save(small_cnn("zero"), path)
    assert load(path).layers[0].neuron.reset == "subtract"
    save(small_cnn("zero"), path, overwrite=True)
    assert load(path).layers[0].neuron.reset == "zero"


def test_loading_does_not_import_torch(path):
    code = "import sys, neurodeploy as n; n.load(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, path], text=True).split()
    assert "nir" in modules and "torch" not in modules
