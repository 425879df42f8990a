import pickle
import zipfile

import cloudpickle
import pytest
import torch

from neurodeploy.ann.source import open_model
from neurodeploy_sim.core.errors import NeuroDeployError
from tests.neurodeploy.ann.checks import assert_faithful, noise, outputs_of
from tests.zoo import ZOO, apply, samples


def save(path, model, inputs, free=(), decompose=False):
    axes = [dict.fromkeys(free, torch.export.Dim.AUTO)] * len(inputs)
    example = tuple(torch.tensor(x).to(next(model.parameters(), torch.ones(1))) for x in inputs)
    program = torch.export.export(model, example, dynamic_shapes=axes)
    torch.export.save(program.run_decompositions() if decompose else program, path)
    return path


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, change(name, content))
    return path


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in ("resnet", "shufflenet", "yolo", "two_inputs", "relu_maximum")),
        *((name, {"free": [0]}) for name in ("yolo", "two_outputs", "squeeze_excite")),
        *((name, {"decompose": True}) for name in ("vgg", "mobilenet_v3", "conv1d")),
    ],
)
def test_any_batch_size_runs(name, options, tmp_path):
    model, inputs = ZOO[name][0](), samples(name, 4)
    source = open_model(save(tmp_path / "model.pt2", model, samples(name, 3), **options))
    assert_faithful(source, inputs, outputs_of(model, inputs))
    assert_faithful(cloudpickle.loads(cloudpickle.dumps(source)), inputs)


def test_layers_keep_their_names_and_become_float32(tmp_path):
    inputs = samples("resnet", 1)
    model = ZOO["resnet"][0]()
    live = [node.name for node in open_model(model, inputs).graph.nodes]
    source = open_model(save(tmp_path / "model.pt2", model.double(), inputs))
    assert [node.name for node in source.graph.nodes] == live
    assert_faithful(source, inputs)


def test_blocks_and_infinite_arguments(tmp_path):
    def function(x):
        with torch.no_grad():
            y = x.clamp(0, torch.inf)
        return y * 2

    inputs = (noise(2, 5),)
    source = open_model(save(tmp_path / "model.pt2", apply(function), inputs))
    assert_faithful(source, inputs, outputs_of(apply(function), inputs))


def test_shapes_are_checked(tmp_path):
    path = save(tmp_path / "free.pt2", ZOO["relu"][0](), samples("relu"), free=[0, 2, 3])
    with pytest.raises(NeuroDeployError, match=r"\(samples, 3, any, any\)"):
        open_model(path)
    assert open_model(path, noise(1, 3, 5, 6)).output_shapes == [(4, 5, 6)]
    with pytest.raises(NeuroDeployError, match="transpose it"):
        open_model(path, noise(1, 5, 6, 3))


def test_a_training_export_is_a_blocker(tmp_path):
    path = save(tmp_path / "model.pt2", ZOO["left_training"][0](), samples("left_training"))
    assert "eval mode" in open_model(path).blockers["0.1.batch_norm"]


@pytest.fixture
def archive(tmp_path):
    return save(tmp_path / "model.pt2", ZOO["relu"][0](), samples("relu"), free=[0])


def test_pickles_and_expressions_in_the_file_are_never_run(archive, tmp_path):
    marker = tmp_path / "ran"

    class Touch:
        def __reduce__(self):
            return marker.touch, ()

    def plant(name, content):
        code = f"open('{marker}', 'w')".encode()
        content = content.replace(b'"guards_code": [', b'"guards_code": ["' + code + b'"', 1)
        content = content.replace(b'"expr_str": "', b'"expr_str": "' + code + b" and ")
        return pickle.dumps(Touch()) if "sample_inputs" in name else content

    assert_faithful(open_model(rewrite(archive, plant)), samples("relu"))
    assert not marker.exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"use_pickle": false', b'"use_pickle": true', "as a pickle"),
        (b"torch.ops.aten.relu.default", b"torch.load", "not one of torch's tensor operators"),
        (b"aten.relu.default", b"aten.from_file.default", "not one of torch's tensor operators"),
        (b'"graph_module"', b'"graph', "is damaged"),
        (b'"major": 8', b'"major": 9', r"holds schema 9\.\d+, of torch 2\.\d+.* reads schema 8"),
    ],
)
def test_refusals(archive, old, new, message):
    with pytest.raises(NeuroDeployError, match=message):
        open_model(rewrite(archive, lambda _, content: content.replace(old, new)))


def test_a_later_minor_schema_is_read_or_named(archive):
    rewrite(archive, lambda _, content: content.replace(b'"minor": ', b'"minor": 1'))
    assert_faithful(open_model(archive), samples("relu"))
    rewrite(archive, lambda _, content: content.replace(b'"input_specs"', b'"inputs"'))
    with pytest.raises(NeuroDeployError, match=r"holds schema 8\.1\d\d"):
        open_model(archive)


@pytest.mark.parametrize(("member", "value"), [("archive_version", "1"), ("byteorder", "big")])
def test_another_container_is_named(archive, member, value):
    rewrite(archive, lambda name, content: value if name.endswith(member) else content)
    with pytest.raises(NeuroDeployError, match=f"{member} {value}"):
        open_model(archive)


def test_a_truncated_file(archive):
    archive.write_bytes(archive.read_bytes()[:2000])
    with pytest.raises(NeuroDeployError, match=r"model\.pt2 is damaged"):
        open_model(archive)
