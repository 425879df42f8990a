import warnings
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_breast_cancer, load_diabetes, load_wine

import neurodeploy as nd
from neurodeploy.data.ranges import Ranges

SHAPE = (3, 8, 6)
PIXELS = np.random.default_rng(0).integers(0, 256, (40, *SHAPE), np.uint8)
UNIT = PIXELS / np.float32(255)
STEPS = nd.Preprocessing(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))


def normalised(values):
    mean, std = np.float32([STEPS.mean, STEPS.std]).reshape(2, 3, 1, 1)
    return (values - mean) / std


@cache
def model():
    torch.manual_seed(0)
    return torch.nn.Sequential(
        torch.nn.Conv2d(3, 4, 3), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.Linear(96, 3)
    )


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranges")
    np.save(folder / "pixels.npy", PIXELS)
    calibration = nd.open_data(folder / "pixels.npy", SHAPE, STEPS)
    nd.save(nd.convert(model(), calibration, method="quick"), folder / "net.nir")
    return nd.load(folder / "net.nir")


@pytest.fixture(params=["new", "0.2.0"])
def either(request, network):
    """Also as 0.2.0 stored it: with no ranges, and the calibration's peak in the input's scale."""
    if request.param == "new":
        return network
    (source,) = network.inputs
    plain = {"offset": np.zeros((1, 1, 1), "f4"), "gain": np.ones((1, 1, 1), "f4")}
    source = replace(source, scale=2.64 / source.full_rate, signed=True, **plain)
    metadata = {key: value for key, value in network.metadata.items() if key != "calibration"}
    return replace(network, inputs=(source,), metadata=metadata)


@pytest.fixture
def read(tmp_path):
    def read(array, *options):
        np.save(tmp_path / "a.npy", array)
        return np.concatenate(list(nd.open_data(tmp_path / "a.npy", *options)))

    return read


def test_raw_and_prepared_ranges_are_stored(network):
    stored = network.metadata["calibration"]
    assert (stored["bits"], stored["raw"][0]["low"], stored["raw"][0]["high"]) == (8, 0, 1)
    assert stored["prepared"][0]["high"] == pytest.approx(2.64)
    damaged = replace(network, metadata={"calibration": {"prepared": [{}]}})
    with pytest.raises(nd.NeuroDeployError, match="record of its calibration data is invalid"):
        nd.simulate(damaged, UNIT)


def test_values_a_little_below_zero_are_still_normalised(either, read):
    one = UNIT.copy()
    one[0, 0, 0, 0] = -1e-6
    resized = torch.nn.functional.interpolate(torch.tensor(UNIT), (16, 12), mode="bicubic")
    for values in (one, resized.numpy()[..., ::2, ::2]):
        assert values.min() < 0
        np.testing.assert_allclose(read(values, either), normalised(values), atol=1e-5)


def test_what_is_stated_applies_even_to_prepared_data(read):
    done = normalised(UNIT)
    np.testing.assert_allclose(read(done, SHAPE, STEPS), normalised(done), atol=1e-5)


@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_data_that_is_provably_prepared_passes_unchanged(either, read, dtype):
    done = normalised(UNIT).astype(dtype)
    np.testing.assert_array_equal(read(done, either), done)


@pytest.mark.parametrize("samples", [1, 40])
@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (UNIT / 255, "far fainter: .* to 0.003.* before mean and std"),
        (UNIT * 255, "far stronger"),
        (PIXELS.astype(np.int64), "far stronger"),
        (UNIT * 2 - 1, "largely negative.*--scale 1 --mean 0 --std 1"),
        (PIXELS.astype(np.uint16), "1/255 for 8"),
        (PIXELS.astype(np.uint16) * 16, "reach only .*1/4095 for 12"),
    ],
    ids=["divided twice", "undivided", "int64", "-1 to 1", "8 of 16 bits", "12 of 16 bits"],
)
def test_other_units_are_refused_unless_a_scale_is_stated(either, read, values, cause, samples):
    with pytest.raises(nd.NeuroDeployError, match=cause):
        read(values[:samples], either)
    stated = read(values[:samples], either, replace(STEPS, scale=0.5))
    np.testing.assert_allclose(stated, normalised(values[:samples] * 0.5), 1e-5, 1e-5)


@pytest.mark.parametrize(
    "values",
    [PIXELS[:1], PIXELS[:1] // 100, PIXELS // 20, UNIT[:1] / 50, PIXELS * 0, PIXELS[:1] | 255],
    ids=["one", "dark", "all dark", "dark floats", "black", "white"],
)
def test_unusual_images_in_the_same_units_run_without_a_word(either, tmp_path, values):
    np.save(tmp_path / "a.npy", values)
    with warnings.catch_warnings(action="error"):
        assert len(nd.simulate(either, nd.open_data(tmp_path / "a.npy", either)).output) == len(
            values
        )


def test_the_depth_of_16_bit_calibration_data_is_asked_for(tmp_path, read):
    twelve = PIXELS.astype(np.uint16) * 16
    with pytest.raises(nd.NeuroDeployError, match="1/4095 for 12"):
        read(twelve, SHAPE)
    Image.fromarray(twelve[0, 0]).save(tmp_path / "a.png")
    with pytest.raises(nd.NeuroDeployError, match="257/4095 for 12"):
        nd.open_data(tmp_path / "a.png", SHAPE[1:])
    stated = nd.open_data(tmp_path / "a.png", SHAPE[1:], nd.Preprocessing(257 / 4095))
    np.testing.assert_allclose(stated.head[0][0], twelve[0, 0] / 4095, 1e-5)


def test_later_data_is_checked_against_the_calibration_file(tmp_path, read):
    deep = PIXELS * np.uint16(257)
    np.save(tmp_path / "deep.npy", deep)
    calibration = nd.open_data(tmp_path / "deep.npy", SHAPE, STEPS)
    np.testing.assert_allclose(read(PIXELS, calibration), normalised(UNIT), atol=1e-5)
    assert read(deep[:1] // 16, calibration).max() < -1  # One dark image, of a known depth.
    with pytest.raises(nd.NeuroDeployError, match="far fainter"):
        read(deep // 16, calibration)


@pytest.mark.parametrize(
    ("values", "cause"),
    [(UNIT, "not centred"), (normalised(UNIT / 255), "flatter"), (UNIT / 1000, "fainter")],
)
def test_arrays_in_other_units_cause_a_warning(network, values, cause):
    with pytest.warns(UserWarning, match=cause):
        nd.simulate(network, values)


def test_deploy_checks_before_it_converts(tmp_path, monkeypatch):
    monkeypatch.setattr("neurodeploy.deployment.convert", pytest.fail)
    singly = (image[None] for image in normalised(UNIT))
    with pytest.raises(nd.NeuroDeployError, match=r"does not suit .* not centred"):
        nd.deploy(model(), singly, UNIT, tmp_path / "out")


def honest_sets():
    rng = np.random.default_rng(0)
    for load in (load_breast_cancer, load_diabetes, load_wine):
        table = load().data
        yield from (table, (table - table.mean(axis=0)) / table.std(axis=0))
    yield rng.normal(size=(400, 1))
    yield rng.lognormal(size=(400, 2))
    yield (rng.random((400, 50)) < 0.005) * rng.normal(size=(400, 50))
    yield rng.normal(size=(400, 50)) * np.where(rng.random((400, 1)) < 0.1, 1, 1e-4)


@pytest.mark.parametrize("values", list(honest_sets()))
def test_samples_like_the_calibrations_pass_in_any_number_and_with_an_outlier(values):
    values = np.random.default_rng(0).permutation(values)
    known, rest = Ranges.of((values[::2],)), values[1::2]
    for size in (1, 3, 8, 32):
        for start in range(0, len(rest) - size, size):
            part = rest[start : start + size].copy()
            part[0] *= 1000 if size > 3 else 1
            assert Ranges.of((part,)).problem(known) is None
    assert "stronger" in Ranges.of((rest * 1e5,)).problem(known)
