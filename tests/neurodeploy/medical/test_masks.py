"""One lesion, saved as people and their programs save masks."""

import numpy as np
import pytest
from matplotlib.image import imsave
from PIL import Image, ImageFilter
from pydicom import uid

import neurodeploy as nd
from neurodeploy.medical import open_cases
from tests.neurodeploy.medical.test_dicom import write
from tests.scans import save, tissue

BOX, OTHER = (10, 20, 26, 44), (40, 4, 56, 16)


def area(left, top, right, bottom):
    return np.pad(
        np.ones((bottom - top, right - left), int), [(top, 64 - bottom), (left, 64 - right)]
    )


def painted(background, *colours, boxes=(BOX, OTHER)):
    labels = np.max([n * area(*box) for n, box in enumerate(boxes[: len(colours)], 1)], axis=0)
    return Image.fromarray(np.uint8([background, *colours])[labels])


def with_palette(colours, **info):
    image = painted(0, 1).convert("P")
    image.putpalette(colours)
    image.info |= info
    return image


def boxes(root, mask, suffix="png"):
    save(root / "a.png", tissue(0))
    path = root / f"a_mask.{suffix}"
    mask(path) if callable(mask) else mask.save(path)
    return [
        tuple(round(64 * x) for x in each.corners) for each in open_cases(root).cases[0].objects
    ]


FORMS = {
    "imsave": lambda path: imsave(path, area(*BOX)),
    "imsave in Greys": lambda path: imsave(path, area(*BOX), cmap="Greys"),
    "imsave in jet": lambda path: imsave(path, area(*BOX), cmap="jet"),
    "black on white": painted(255, 0),
    "black on white, 1-bit": painted(255, 0).convert("1"),
    "0 on 1": painted(1, 0),
    "2 on 1": painted(1, 2),
    "1 on 2": painted(2, 1),
    "red on white": painted((255, 255, 255), (255, 0, 0)),
    "black on clear": painted((0, 0, 0, 0), (0, 0, 0, 255)),
    "black on clear white": painted((255, 255, 255, 0), (0, 0, 0, 255)),
    "white on clear white": painted((255, 0), (255, 255)),
    "faint on clear": painted((0, 0, 0, 0), (255, 0, 0, 20)),
    "erased": painted((0, 0, 0, 255), (0, 0, 0, 0)),
    "1 on 0, half clear": painted((0, 0, 0, 100), (1, 1, 1, 100)),
    "clear in a palette": with_palette([0] * 6, transparency=0),
    "a palette of one colour": with_palette([0] * 6),
    "16-bit": Image.fromarray(np.uint16(area(*BOX) + 1000)),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_lesion_is_what_differs_from_the_background(tmp_path, form):
    assert boxes(tmp_path, FORMS[form]) == [BOX]


@pytest.mark.parametrize("form", ["imsave", "black on white", "red on white"])
def test_jpeg_noise_is_no_lesion(tmp_path, form):
    np.testing.assert_allclose(boxes(tmp_path, FORMS[form], "jpg"), [BOX], atol=1)


def test_a_soft_edge_is_no_second_label(tmp_path):
    soft = painted(255, 0).filter(ImageFilter.GaussianBlur(1))
    np.testing.assert_allclose(boxes(tmp_path, soft), [BOX], atol=1)


def test_floats_and_dicom_are_read_as_stored(tmp_path):
    def windowed(path):
        kind, pixels = uid.SecondaryCaptureImageStorage, np.uint16(area(*BOX))
        write(path, kind, pixels, WindowCenter=2000, WindowWidth=1000)

    assert boxes(tmp_path / "val", Image.fromarray(np.float32(area(*BOX))), "tif") == [BOX]
    assert boxes(tmp_path / "test", windowed, "dcm") == [BOX]


@pytest.mark.parametrize("colours", [(0, 1, 2), (0, 1, 255), (0, 50, 255), (255, 0, 240)])
def test_a_faint_label_counts_beside_a_bright_one(tmp_path, colours):
    assert boxes(tmp_path, painted(*colours)) == [OTHER, BOX]


@pytest.mark.parametrize("box", [(0, 8, 20, 40), (2, 2, 62, 62)])
def test_a_lesion_may_touch_the_edge_or_fill_most_of_a_black_mask(tmp_path, box):
    assert boxes(tmp_path, painted(0, 255, boxes=[box])) == [box]


@pytest.mark.parametrize(
    ("mask", "suffix", "message"),
    [
        (painted(0, 1, 2, boxes=[(4, 4, 60, 60), BOX]), "png", "Areas of 1 and 2 touch"),
        (painted(1, 0, 2), "png", "both darker and lighter"),
        (painted(255, 0, boxes=[(4, 4, 60, 60)]), "png", "background cannot be told"),
        (painted(0, 255, boxes=[(0, 0, 64, 32)]), "png", "background cannot be told"),
        (Image.fromarray(np.uint8(np.arange(4096).reshape(64, 64) // 16)), "png", "cannot be told"),
        (painted(255, 255), "png", "everything or nothing"),
        (painted((0, 0, 0, 0), (255, 255, 255, 0)), "png", "all transparent"),
        (painted(0, 1), "jpg", "too faint for JPEG"),
    ],
)
def test_a_mask_with_two_readings_is_refused(tmp_path, mask, suffix, message):
    with pytest.raises(nd.NeuroDeployError, match=message) as refusal:
        boxes(tmp_path, mask, suffix)
    assert "a_mask" in str(refusal.value)


def test_a_mask_in_the_others_background_colour_is_empty(tmp_path):
    save(tmp_path / "b.png", tissue(1))
    imsave(tmp_path / "b_mask.png", np.zeros((64, 64)))
    assert boxes(tmp_path, FORMS["imsave"]) == [BOX]
    assert open_cases(tmp_path).cases[1].objects == []


@pytest.mark.parametrize("form", ["stored", "shown", "tagged"])
def test_a_mask_is_turned_with_its_photograph(tmp_path, form):
    (exif := Image.Exif())[274] = 6
    Image.new("L", (64, 48)).save(tmp_path / "a.jpg", exif=exif)
    mask = painted(0, 255).crop((0, 0, 64, 48))
    mask = mask.transpose(Image.Transpose.ROTATE_270) if form == "shown" else mask
    mask.save(tmp_path / "a_mask.png", **{"exif": exif} if form == "tagged" else {})
    [lesion] = open_cases(tmp_path).cases[0].objects
    np.testing.assert_allclose(np.multiply(lesion.corners, (48, 64, 48, 64)), (4, 10, 28, 26))
