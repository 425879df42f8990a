import cv2
import numpy as np
import pytest

from benchmarks import stdp_dense
from neurodeploy import NeuroDeployError
from neurodeploy.stdp import Coding
from neurodeploy.stdp.coding import gabor, grey_images, input_for, network_input, spike_trains
from tests.neurodeploy.stdp.samples import bars

IMAGES = grey_images(bars(4, 32)[0], 32)


@pytest.mark.parametrize("degrees", [0, 60, 240])
def test_gabor_is_opencvs(degrees):
    theirs = cv2.getGaborKernel((5, 5), 1.2, np.radians(degrees), 5, 1, np.pi / 2)
    np.testing.assert_allclose(gabor(degrees), theirs, atol=1e-12)


@pytest.mark.parametrize("filters", ["gabor", "dog"])
def test_latency_code_matches_the_dense_one(filters):
    coding = Coding(filters=filters, density=0.1)
    spikes = network_input(IMAGES, coding)
    for image, train in zip(IMAGES, spikes, strict=True):
        np.testing.assert_array_equal(train.cumsum(axis=0), stdp_dense.latency_wave(image, coding))
    assert spikes.sum(axis=1).max() == 1
    assert (spikes.sum(axis=(2, 3, 4)) == 41).all()  # A tenth of 6 x 32 x 32, over 15 steps.


def test_poisson_spikes_follow_the_responses():
    coding = Coding(code="poisson")
    chances = network_input(IMAGES, coding)
    rates = spike_trains(IMAGES, coding, input_for(coding, 1)).mean(axis=1)
    middle = np.median(chances[chances > 0])
    for part in (chances > middle, (chances > 0) & (chances <= middle)):
        assert rates[part].mean() == pytest.approx(chances[part].mean(), rel=0.1)
    assert not rates[chances == 0].any()


@pytest.mark.parametrize("code", ["latency", "poisson"])
def test_a_blank_image_is_silent(code):
    assert not network_input(np.full((1, 32, 32), 0.7, np.float32), Coding(code=code)).any()


def test_scale_and_layout_do_not_matter():
    pixels, expected = bars(4, 32)[0], network_input(IMAGES, Coding())
    colour = np.repeat(pixels[..., None], 3, axis=-1)
    for form in (pixels / 256, pixels[:, None], pixels.reshape(4, -1), pixels * np.uint16(256)):
        np.testing.assert_array_equal(network_input(grey_images(form, 32), Coding()), expected)
    for form in (colour, np.moveaxis(colour, -1, 1)):
        np.testing.assert_allclose(grey_images(form, 32), IMAGES, rtol=1e-5)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (np.zeros((2, 7)), "shape"),
        (np.zeros((0, 8, 8)), "shape"),
        (np.array([np.zeros((8, 8)), np.full((8, 8), np.nan)]), "Image 1 holds NaN"),
    ],
)
def test_bad_images_are_refused(images, message):
    with pytest.raises(NeuroDeployError, match=message):
        grey_images(images, 8)
