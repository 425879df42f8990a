import json
import sys
import warnings
import zipfile
from collections import Counter
from functools import cache

import cloudpickle
import h5py
import numpy as np
import pytest
import torch

import neurodeploy as nd
from benchmarks import mlperf_tiny
from neurodeploy.ann.keras import storage
from neurodeploy.ann.keras.library import keras
from neurodeploy.ann.source import open_model
from tests.neurodeploy.ann.checks import assert_faithful, noise
from tests.neurodeploy.ann.test_damaged import NUMBERS, pick

layers = keras.layers
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:The structure")


def images():
    x = keras.Input((8, 10, 4))
    branches = [
        layers.Conv2D(3, (3, 2), 2, "same", activation="relu"),
        layers.Conv2D(6, 3, dilation_rate=2, groups=2, use_bias=False),
        layers.Conv2D(3, 2, data_format="channels_first"),
        layers.DepthwiseConv2D(3, 2, "same", depth_multiplier=2, activation="hard_swish"),
        layers.SeparableConv2D(3, 3, depth_multiplier=2, activation="selu"),
        layers.Conv2DTranspose(2, 3, 2, "same"),
        layers.Conv2DTranspose(2, 2, 3),
        layers.Dense(3, "softmax"),
        layers.MaxPooling2D(3, 2, "same"),
        layers.AveragePooling2D((2, 3)),
        layers.GlobalAveragePooling2D(),
        layers.GlobalMaxPooling2D(keepdims=True),
        layers.ZeroPadding2D(((1, 0), (2, 1))),
        layers.Cropping2D(((1, 0), (2, 1))),
        layers.UpSampling2D((2, 3)),
        layers.UpSampling2D(2, interpolation="bilinear"),
        layers.BatchNormalization(),
        layers.BatchNormalization(axis=1, scale=False),
        layers.Normalization(mean=[1, 2, 3, 4], variance=[4, 3, 2, 1]),
        layers.Rescaling(0.5, -1),
        layers.ReLU(0.5, 0.1),
        layers.PReLU(shared_axes=[1, 2]),
        layers.Permute((2, 3, 1)),
        layers.Flatten(),
        layers.RandomFlip(),
    ]
    return keras.Model(x, [each(x) for each in branches])


def signals():
    return keras.Sequential(
        [
            keras.Input((20, 3)),
            layers.Conv1D(4, 3, padding="causal", dilation_rate=2),
            layers.LeakyReLU(0.1),
            layers.MaxPooling1D(),
            layers.Dropout(0.5),
            layers.SeparableConv1D(4, 3, activation="relu"),
            layers.TimeDistributed(layers.Dense(5, "tanh")),
            layers.GlobalAveragePooling1D(),
            layers.Dense(3),
        ]
    )


def wired():
    """Two inputs, a shared layer, a half-frozen model that is called twice, and bare arithmetic."""
    a, b, shared = keras.Input((6,), name="z"), keras.Input((6,), name="a"), layers.Dense(4, "relu")
    parts = [layers.Dense(4, trainable=False), layers.BatchNormalization(), layers.Dense(4, "relu")]
    start = keras.Input((4,))
    inner = keras.Model(start, parts[2](parts[1](parts[0](start))))
    left, right = inner(shared(a)), inner(shared(b) * 0.5 + 1)
    joined = layers.Concatenate()([layers.Average()([left, right]), left - right])
    return keras.Model([a, b], [layers.Dense(2)(joined), right])


def trained(model):
    rng = np.random.default_rng(0)
    for each in model.weights:
        values = rng.normal(0, 0.4, each.shape)
        each.assign(np.abs(values) + 0.1 if "variance" in each.name else values)
    return model


def outputs_of(model, inputs):
    found = model(list(inputs) if len(inputs) > 1 else inputs[0], training=False)
    return [keras.ops.convert_to_numpy(x) for x in keras.tree.flatten(found)]


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
@pytest.mark.parametrize("build", [images, signals, wired])
def test_a_file_gives_what_the_model_that_was_saved_gives(build, suffix, tmp_path):
    model, path = trained(build()), tmp_path / f"model{suffix}"
    model.save(path)
    inputs = tuple(noise(3, *x.shape[1:]) + n for n, x in enumerate(model.inputs))
    assert_faithful(open_model(path), inputs, outputs_of(model, inputs))
    assert "tensorflow" not in sys.modules


def test_a_stored_training_flag_stops_dropout_but_no_augmentation(tmp_path):
    def saved(layer):
        x = keras.Input((4, 4, 3))
        keras.Model(x, layers.Dense(2)(layer(x, training=True))).save(tmp_path / "model.keras")
        return open_model(tmp_path / "model.keras")

    assert "training=True" in saved(layers.Dropout(0.5, name="drop")).blockers["drop"]
    source, images = saved(layers.RandomFlip()), (noise(8, 4, 4, 3),)
    dense = keras.saving.load_model(tmp_path / "model.keras").layers[-1]
    assert_faithful(source, images, outputs_of(dense, images))


def test_a_model_in_memory_converts_and_can_go_to_a_cluster():
    model, samples = trained(signals()), noise(90, 20, 3)
    snn = nd.convert(model, samples[:60], spikes="weighted", method="quick")
    (wanted,) = outputs_of(model, (samples[60:],))
    assert np.std(nd.simulate(snn, samples[60:]).output - wanted) < 0.1 * wanted.std(axis=0).mean()
    (source := open_model(model)).run(samples)
    assert_faithful(cloudpickle.loads(cloudpickle.dumps(source)), (samples[60:],), [wanted])


def test_pixels_that_would_be_scaled_twice_cause_a_warning():
    model = keras.Sequential([keras.Input((6,)), layers.Rescaling(1 / 255), layers.Dense(2)])
    source, pixels = open_model(trained(model)), np.random.default_rng(0).uniform(0, 255, (20, 6))
    with warnings.catch_warnings(action="error", category=UserWarning):
        source.require_own_units([pixels])
    with pytest.warns(UserWarning, match="Pass raw pixels"):
        nd.convert(source, pixels / 255, spikes="weighted", method="quick")


def test_a_file_of_keras_2_gives_what_keras_loads_from_it(data):
    task = mlperf_tiny.cifar10()
    source, samples = open_model(task.model), (task.test[:100],)
    model = keras.saving.load_model(task.model, compile=False)
    assert_faithful(source, samples, outputs_of(model, samples))
    assert np.mean(source.run(samples)[0].argmax(1) == task.labels[:100]) > 0.8


@pytest.fixture(scope="module")
def members(tmp_path_factory):
    path = tmp_path_factory.mktemp("keras") / "model.keras"
    trained(signals()).save(path)
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rewritten(members, path, change):
    config = json.loads(members["config.json"])
    change(config["config"]["layers"])
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (members | {"config.json": json.dumps(config)}).items():
            archive.writestr(name, content)
    return path


def test_code_that_a_file_holds_or_names_is_never_run(members, tmp_path, monkeypatch):
    (tmp_path / "own_layers.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    function = {"class_name": "function", "module": "own_layers", "config": "relu"}
    code = layers.Lambda(lambda x: sys.exit("called")).get_config()

    def change(specs):
        specs[1]["config"] |= {"activation": function, "name": "first"}
        specs[2] |= {"class_name": "Lambda", "config": code | {"name": "second"}}
        specs[3]["module"], specs[3]["config"]["name"] = "own_layers", "third"

    blockers = open_model(rewritten(members, tmp_path / "model.keras", change)).blockers
    assert list(blockers) == ["first", "second", "third"]
    assert all("never run" in reason for reason in blockers.values())


def test_weights_alone_and_weights_in_other_files_are_refused(tmp_path):
    model = signals()
    model.save_weights(tmp_path / "model.weights.h5")
    with pytest.raises(nd.NeuroDeployError, match="only its weights"):
        open_model(tmp_path / "model.weights.h5")
    model.save(tmp_path / "model.h5")
    with h5py.File(tmp_path / "model.h5", "a") as file:
        file.create_dataset("more", (4,), "f", external=[(str(tmp_path / "other"), 0, 16)])
    with pytest.raises(nd.NeuroDeployError, match="links are not followed"):
        open_model(tmp_path / "model.h5")


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_a_cut_file_is_named(suffix, tmp_path):
    signals().save(path := tmp_path / f"model{suffix}")
    path.write_bytes(path.read_bytes()[:-2000])
    with pytest.raises(nd.NeuroDeployError, match=f"model{suffix} is damaged"):
        open_model(path)


@pytest.mark.filterwarnings("ignore")
def test_a_damaged_description_is_refused_or_agrees_with_keras(
    members, tmp_path, monkeypatch, rounds=60
):
    """Anything but a NeuroDeployError escapes, and fails the test."""
    monkeypatch.setattr(storage, "_hdf5", cache(storage._hdf5))
    rng, outcomes, samples = np.random.default_rng(0), Counter(), noise(2, 20, 3)

    def spoil(specs):
        part = pick(rng, specs)
        part = part if rng.random() < 0.1 else part["config"]
        number = pick(rng, NUMBERS)
        values = [number, [number], [None, number, 3], None, "same", "Dense", {}, True, 0.5]
        part[pick(rng, sorted(part))] = pick(rng, values)

    for _ in range(rounds):
        try:
            source = open_model(rewritten(members, tmp_path / "model.keras", spoil))
            source.verify(samples)
        except nd.NeuroDeployError:
            outcomes["refused"] += 1
            continue
        (ours,) = source.graph.run(torch, [torch.tensor(samples)])
        np.testing.assert_allclose(ours, source.run(samples)[0], atol=1e-4)
        outcomes["right"] += 1
    assert min(outcomes["right"], outcomes["refused"]) > 10
