import re

import cv2
import numpy as np
import pytest
import torch

import neurodeploy as nd
from neurodeploy.ann import darknet
from neurodeploy.ann.darknet.cfg import read_cfg
from neurodeploy.ann.darknet.network import Darknet
from neurodeploy.ann.darknet.weights import randomise, stored_tensors
from neurodeploy.ann.source import open_model
from neurodeploy_sim.core.errors import NeuroDeployError, UnsupportedError
from tests.neurodeploy.ann.checks import assert_faithful, noise

PUBLIC = {
    "yolov2-tiny-voc": "tiny-yolo-v2",
    "yolov2-tiny": None,
    "yolov3-tiny": "tiny-yolo-v3",
    "yolov3": "yolo-v3",
}
SMALL = """[net]
width=24
height=16
channels=3
[convolutional]
batch_normalize=1
filters=8
size=3
pad=1
activation=leaky
{}
[convolutional]
filters=14
size=1
activation=linear
[yolo]
mask=0,2
anchors=3,4, 5,6, 9,7
num=3
classes=2
scale_x_y=1.1
"""


def with_weights(folder, text, version=(0, 2, 0, 0, 0)):
    """The cfg with random weights beside it, and set so that OpenCV leaves every score in."""
    cfg = folder / "net.cfg"
    cfg.write_text(re.sub(r"\nthresh.*", "", text).replace("\nclasses", "\nthresh=0\nclasses"))
    network = Darknet("net", read_cfg(cfg), None)
    randomise(network)
    random = np.random.default_rng(0)
    with open(cfg.with_suffix(".weights"), "wb") as file:
        file.write(np.int32(version).tobytes())
        for tensor in stored_tensors(network):
            jitter = random.uniform(-0.2, 0.2, len(tensor)) if tensor.ndim == 1 else 0
            file.write((tensor.detach().numpy() + np.float32(jitter)).tobytes())
    return cfg


def opencv(cfg, images):
    net = cv2.dnn.readNetFromDarknet(str(cfg), str(cfg.with_suffix(".weights")))
    net.setInput(images)
    rows = np.concatenate(net.forward(net.getUnconnectedOutLayersNames()))
    centres, halves = rows[:, :2], rows[:, 2:4] / 2
    return np.hstack([centres - halves, centres + halves]), rows[:, 5:]


def test_every_public_cfg_is_tested(data):
    assert {path.stem for path in (data / "darknet_cfg").glob("*.cfg")} == set(PUBLIC)


@pytest.mark.parametrize(("name", "builtin"), PUBLIC.items())
def test_public_cfg_and_our_definition_match_opencv(name, builtin, data, tmp_path):
    text = (data / "darknet_cfg" / f"{name}.cfg").read_text()
    text = re.sub(r"height=\d+", "height=64", re.sub(r"width=\d+", "width=96", text))
    cfg, images = with_weights(tmp_path, text), np.abs(noise(1, 3, 64, 96)) / 3
    source, (boxes, scores) = open_model(cfg), opencv(cfg, images)
    if "[region]" in text:  # There OpenCV zeroes the scores of boxes that it suppresses.
        assert (scores > 0).mean() > 0.3
        scores = np.where(scores > 0, scores, source.run(images)[1][0])
    wanted = boxes, scores
    assert_faithful(source, (images,), wanted)
    if builtin:
        ours = darknet.builtin(builtin, cfg.with_suffix(".weights"), (64, 96))
        assert_faithful(ours, (images,), wanted)
    cfg.with_suffix(".weights").unlink()  # Up to 250 MB.


def test_yolo_fastest_matches_opencv(data):
    cfg = data / "yolo_fastest" / "yolo-fastest-1.1-xl.cfg"
    photo = cv2.imread(str(data / "voc100" / "JPEGImages" / "2007_000027.jpg"))
    images = cv2.dnn.blobFromImage(photo, 1 / 255, (320, 320), swapRB=True)
    source = open_model(cfg)
    assert_faithful(source, (images,))
    (boxes, scores), (their_boxes, their_scores) = source.run(images), opencv(cfg, images)
    np.testing.assert_allclose(boxes[0], their_boxes, atol=1e-4)
    assert their_scores.max() > 0.5  # OpenCV zeroes what lies below 0.2.
    np.testing.assert_allclose(np.where(scores[0] > 0.2, scores[0], 0), their_scores, atol=1e-4)
    assert {"conv_0", "leaky_0", "shortcut_8"} <= {node.name for node in source.graph.nodes}


def test_tiny_yolo_v2_has_the_published_count():
    source = darknet.builtin("tiny-yolo-v2")
    assert source.input_shapes == [(3, 416, 416)]
    assert sum(getattr(node.op, "macs", 0) for node in source.graph.nodes) == 3_485_520_896


def convolution(activation, filters=8):
    return f"[convolutional]\nfilters={filters}\nsize=3\npad=1\nactivation={activation}\n"


@pytest.mark.parametrize(
    "layers",
    [
        "[maxpool]\nsize=3\nstride=2\n[maxpool]\nsize=2\nstride=1",
        "[route]\nlayers=-1\ngroups=2\ngroup_id=1\n" + convolution("mish"),
        "[reorg]\nstride=2",
        convolution("logistic") + "[sam]\nfrom=-2\n" + convolution("swish"),
        "[avgpool]\n" + convolution("logistic") + "[scale_channels]\nfrom=-3",
        convolution("tanh", 12) + "[shortcut]\nfrom=-2\nactivation=leaky",
        convolution("relu", 4) + "[shortcut]\nfrom=-2",
    ],
)
def test_other_layers_match_opencv(layers, tmp_path):
    cfg, images = with_weights(tmp_path, SMALL.format(layers)), noise(1, 3, 16, 24)
    assert_faithful(open_model(cfg), (images,), opencv(cfg, images))


def test_old_headers_windows_text_and_other_sizes(tmp_path):
    images = noise(2, 3, 20, 12)
    wanted = open_model(with_weights(tmp_path, SMALL.format("")), images).run(images)
    cfg = with_weights(tmp_path, SMALL.format("; a remark"), version=(0, 1, 0, 0))
    text = cfg.read_text().replace("=", " = ").replace("\n", " # why\r\n")
    cfg.write_bytes(text.encode("utf-8-sig"))
    assert_faithful(darknet.load(cfg, size=(20, 12)), (images,), wanted)


def test_the_module_exports_to_onnx(tmp_path):
    source = open_model(with_weights(tmp_path, SMALL.format("[maxpool]\nsize=2\nstride=1")))
    images = noise(1, 3, 16, 24)
    torch.onnx.export(source.native, (torch.tensor(images),), tmp_path / "net.onnx", dynamo=False)
    assert_faithful(open_model(tmp_path / "net.onnx"), (images,), source.run(images))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("filters=8", "filters=9", r"net\.weights has [\d,]+ bytes, but .* needs"),
        ("filters=8", "filters=99999999", "needs"),
        ("filters=8", "filters=many", r"layer 0 \[convolutional\]: 'filters' must be numbers"),
        ("classes=2", "classes=3", "need filters=16 in the layer before, not 14"),
        ("mask=0,2", "mask=0,3", "beyond the 3 anchors"),
        ("width=24", "width=100000", "1 to 4096 pixels"),
        ("width=24\n", "", "it needs 'width'"),
        ("[net]", "<html>", r"not a Darknet \.cfg file"),
        ("[yolo]", "[route]\nlayers=7\n[yolo]", "do not all come before it"),
    ],
)
def test_messages(old, new, message, tmp_path):
    cfg = with_weights(tmp_path, SMALL.format(""))
    cfg.write_text(cfg.read_text().replace(old, new))
    with pytest.raises(NeuroDeployError, match=message):
        open_model(cfg)


def test_missing_weights_and_blockers(tmp_path):
    cfg = tmp_path / "net.cfg"
    cfg.write_text(SMALL.format("[lstm]\n" + convolution("stair") + "[maxpool]\nantialiasing=1"))
    with pytest.raises(NeuroDeployError, match=r"weights beside it, as net\.weights"):
        open_model(cfg)
    cfg.with_suffix(".weights").touch()
    with pytest.raises(UnsupportedError) as caught:
        open_model(cfg)
    assert list(caught.value.blockers) == ["lstm_1", "convolutional_2", "maxpool_3"]


def weightless(folder, layers):
    cfg = folder / "net.cfg"
    cfg.write_text(f"[net]\nwidth=4\nheight=3\nchannels=1\n{layers}\n")
    np.int32([0, 2, 0, 0, 0]).tofile(cfg.with_suffix(".weights"))
    return cfg


RAMP = np.float32((np.arange(12) * 5 % 12 - 4) / 4).reshape(1, 1, 3, 4)
RECORDED = {
    "[maxpool]\nsize=2\nstride_x=2\nstride_y=1": [1, 1.75, 1.25, 1.75, 1.25, 0.75],
    "[maxpool]\nsize=3\nstride=3\nstride_y=2\npadding=3": [1, 1.75, 1.25, 1.75],
    "[maxpool]\nstride=2\nstride_x=1\npadding=0": [1, 1.5, 1.75],
    "[maxpool]\nsize=2\nstride=3\n[upsample]\nscale=-0.5": [-0.5, -0.5, -0.875, -0.875] * 2,
    "[softmax]\ngroups=3": [
        *(0.053, 0.186, 0.648, 0.113, 0.257, 0.045, 0.156, 0.543, 0.139, 0.484, 0.084, 0.293)
    ],
    "[softmax]\ngroups=2\ntemperature=0.5": [
        *(0.004, 0.055, 0.668, 0.02, 0.246, 0.007, 0.05, 0.615, 0.019, 0.226, 0.007, 0.083)
    ],
}
"""What AlexeyAB's Darknet (59596d7) gives for RAMP. OpenCV ignores these keys."""


@pytest.mark.parametrize("layers", RECORDED)
def test_keys_give_darknets_own_results(layers, tmp_path):
    source = open_model(weightless(tmp_path, layers))
    assert_faithful(source, (RAMP,))
    np.testing.assert_allclose(source.run(RAMP)[0].ravel(), RECORDED[layers], atol=6e-4)


POINTWISE = "[convolutional]\nfilters=4\nsize=1\npadding=1\nactivation=relu\n"
SHORTCUT = convolution("relu") + "[shortcut]\nfrom=-2\n"


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (convolution("relu") + "cbn=1", convolution("relu") + "batch_normalize=1"),
        (convolution("relu") + "batch_normalize=0.0\nxnor=0\nsway=1", convolution("relu")),
        (POINTWISE + "dilation=2", POINTWISE),
        (SHORTCUT + "alpha=1.0", SHORTCUT),
    ],
)
def test_other_spellings_match_opencv_on_the_plain_one(written, meant, tmp_path):
    cfg, images = with_weights(tmp_path, SMALL.format(meant)), noise(1, 3, 16, 24)
    wanted = opencv(cfg, images)
    cfg.write_text(SMALL.format(written))
    assert_faithful(open_model(cfg), (images,), wanted)


@pytest.mark.parametrize("stray", ["activation=relu", "Stride=2", "blur=1"])
def test_a_key_that_darknet_ignores_is_ignored_aloud(stray, tmp_path):
    with pytest.warns(UserWarning, match=rf"layer 0 \[maxpool\]: '{stray.partition('=')[0]}'"):
        source = open_model(weightless(tmp_path, f"[maxpool]\nsize=1\n{stray}"))
    assert_faithful(source, (RAMP,), [RAMP])


@pytest.mark.parametrize(
    ("layers", "reason"),
    [
        ("[convolutional]\ncoordconv=1", "'coordconv=1'"),
        ("[convolutional]\nshare_index=0", "'share_index=0'"),
        ("[convolutional]\nsize=3\ndilation=2", "'dilation' needs"),
        ("[maxpool]\nmaxpool_zero_nonmax=1", "'maxpool_zero_nonmax=1'"),
        ("[shortcut]\nfrom=0\nbeta=0", "'beta=0'"),
        ("[shortcut]\nfrom=0\nweights_type=per_channel", "'weights_type=per_channel'"),
        ("[reorg]\nflatten=1", "'flatten=1'"),
        ("[softmax]\nspatial=1", "'spatial=1'"),
        ("[region]\ncoords=5", "'coords=5'"),
        ("[region]\nclassfix=-1", "'classfix=-1'"),
        (
            "[convolutional]\nfilters=6\n[yolo]\nanchors=1,1\nclasses=1\n[maxpool]",
            "reads a detection layer",
        ),
    ],
)
def test_a_key_that_changes_the_result_and_is_not_read_is_refused(layers, reason, tmp_path):
    with pytest.raises(UnsupportedError, match=reason):
        open_model(weightless(tmp_path, f"[dropout]\n{layers}"))


DENSE = "[connected]\noutput={}\nactivation=linear\n"


def with_squares(folder, layers, count, header=(0, 2, 0, 0, 0)):
    """The file's numbers do not depend on how we think that it orders them."""
    cfg, values = weightless(folder, layers), np.float32((np.arange(count) ** 2 % 17 - 2) / 32)
    cfg.with_suffix(".weights").write_bytes(np.int32(header).tobytes() + values.tobytes())
    return cfg


@pytest.mark.parametrize(
    ("file", "recorded"),
    [
        ((DENSE.format(3), 39), [1.32, 0.852, 0.172]),
        ((DENSE.format(3), 39, (1001, 0, 0, 0)), [1.812, 1.219, 0.703]),
        (("[connected]\noutput=2\nbatch_normalize=1", 32), [0.649, 0.585]),
        (
            ("[local]\nfilters=2\nsize=3\nstride=2\npad=1\nactivation=linear", 80),
            [-0.055, 0.445, 0, 1.297, 0.195, 1.047, 0.398, 0.844],
        ),
        (
            (DENSE.format(28) + "[detection]\nside=2\nclasses=2\ncoords=4\nsqrt=1", 364),
            [
                (0.709, 0.468, 0.783, 0.586, 0.989, 2.294),
                (-0.908, -1.547, 2.377, 2.329, 3.292, 1.424),
                (-0.807, 0.536, 1.659, 1.315, 1.025, 1.889),
                (-0.64, 0.409, 2.155, 1.857, 0.462, 0.27),
            ],
        ),
        (
            (DENSE.format(12) + "[detection]\nside=1\nnum=2\nclasses=2\ncoords=4\nsoftmax=1", 156),
            [
                (0.242, -0.156, 0.742, 1.094, 0.766, 0.601),
                (1.668, 2.043, 2.707, 2.457, 0.468, 0.368),
            ],
        ),
    ],
    ids=["connected", "transposed", "normalised", "local", "detection", "detection with softmax"],
)
def test_yolo_v1s_sections_give_darknets_own_results(file, recorded, tmp_path):
    """Recorded from Redmon's Darknet (f6afaab). A detection is its corners, then its scores."""
    source = open_model(with_squares(tmp_path, *file))
    assert_faithful(source, (RAMP,))
    found = np.concatenate(source.run(RAMP), axis=-1)
    np.testing.assert_allclose(found.ravel(), np.ravel(recorded), atol=6e-4)


def test_a_small_yolo_v1_converts(tmp_path):
    local = "[local]\nfilters=4\nsize=3\npad=1\nactivation=leaky\n[dropout]\n"
    head = DENSE.format(28) + "[detection]\nside=2\nclasses=2\ncoords=4\nsqrt=1"
    cfg = with_weights(
        tmp_path, weightless(tmp_path, convolution("leaky") + local + head).read_text()
    )
    images = noise(40, 1, 3, 4)
    snn = nd.convert(cfg, images, spikes="weighted")
    assert snn.metadata["detector"]["name"] == "boxes"
    assert nd.parity(cfg, snn, images, backend="reference").error < 0.15


@pytest.mark.parametrize(
    ("path", "builtin"),
    [
        ("darknet_baselines/yolov1.cfg", "yolo-v1"),
        ("darknet_baselines/yolov2-voc.cfg", "yolo-v2"),
        ("yolo_lite/tiny-yolov2-trial3-noBatch.cfg", "yolo-lite"),
    ],
)
def test_our_definitions_have_the_public_files_layers(path, builtin, data):
    theirs = Darknet("net", read_cfg(data / path), None)
    ours = Darknet("net", darknet.BUILTIN[builtin](), None)
    assert (repr(ours), ours.input_shape) == (repr(theirs), theirs.input_shape)


def test_only_inspect_does_without_weights(tmp_path):
    (cfg := tmp_path / "net.cfg").write_text(SMALL.format(""))
    found = nd.inspect(cfg)
    assert found.macs == 24 * 16 * 8 * (27 + 14) and "no trained weights" in found.notes[-1]
    with pytest.raises(NeuroDeployError, match="weights beside it"):
        nd.convert(cfg, noise(4, 3, 16, 24))
