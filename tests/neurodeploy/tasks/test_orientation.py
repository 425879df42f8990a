"""A box must end on the bright patch of the image that the detector is given."""

import json

import numpy as np
import pytest
from PIL import Image

from neurodeploy.data.images import find_images, open_image
from neurodeploy.tasks.detection.annotations import find_annotations
from neurodeploy_sim.core.errors import NeuroDeployError

BOX, STORED = (8, 16, 32, 24), (96, 48)


def patch_in(path):
    return open_image(path).point(lambda value: 255 * (value > 127)).getbbox()


def photograph(path, orientation, size=STORED):
    image, exif = Image.new("L", size), Image.Exif()
    image.paste(255, BOX)
    exif[274] = orientation
    image.save(path, exif=exif)
    return path


def voc(image, size, box):
    sides = "".join(
        f"<{k}>{v}</{k}>" for k, v in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
    )
    image.with_suffix(".xml").write_text(
        f"<annotation><size><width>{size[0]}</width><height>{size[1]}</height></size>"
        f"<object><name>a</name><bndbox>{sides}</bndbox></object></annotation>"
    )


def coco(image, size, box):
    table = {
        "images": [{"id": 1, "file_name": image.name, "width": size[0], "height": size[1]}],
        "categories": [{"id": 1, "name": "a"}],
        "annotations": [
            {"image_id": 1, "category_id": 1, "bbox": [*box[:2], box[2] - box[0], box[3] - box[1]]}
        ],
    }
    image.with_suffix(".json").write_text(json.dumps(table))


def mark(image, on_stored, write=voc):
    write(image, *((STORED, BOX) if on_stored else (open_image(image).size, patch_in(image))))


def assert_boxes_hit(folder):
    images = find_images(folder)
    for image, [found] in zip(images, find_annotations(folder, images, None).objects, strict=True):
        pixels = np.multiply(found.corners, open_image(image).size * 2)
        np.testing.assert_allclose(pixels, patch_in(image))


@pytest.mark.parametrize("on_stored", [True, False])
@pytest.mark.parametrize("orientation", [1, 5, 6, 7, 8])
@pytest.mark.parametrize(("write", "suffix"), [(voc, "jpg"), (coco, "jpg"), (voc, "tif")])
def test_the_size_tells_which_way_up_a_box_was_drawn(
    tmp_path, write, suffix, orientation, on_stored
):
    mark(photograph(tmp_path / f"a.{suffix}", orientation), on_stored, write)
    assert_boxes_hit(tmp_path)


@pytest.mark.parametrize("on_stored", [True, False])
@pytest.mark.parametrize("orientation", [2, 3, 4])
def test_a_half_turn_goes_the_way_of_the_quarter_turns(tmp_path, orientation, on_stored):
    mark(photograph(tmp_path / "a.jpg", orientation), on_stored)
    with pytest.raises(NeuroDeployError, match=rf"a\.jpg has the EXIF orientation {orientation}"):
        assert_boxes_hit(tmp_path)
    mark(photograph(tmp_path / "b.jpg", 6), on_stored)
    assert_boxes_hit(tmp_path)


def test_a_photograph_may_have_been_reduced_since(tmp_path):
    voc(photograph(tmp_path / "a.jpg", 6), np.multiply(STORED, 3), np.multiply(BOX, 3))
    assert_boxes_hit(tmp_path)


@pytest.mark.parametrize(
    ("orientation", "stored", "size", "box", "message"),
    [
        (6, (48, 48), (48, 48), BOX, "which way up"),
        (6, STORED, (0, 0), BOX, "which way up"),
        (1, STORED, (48, 96), BOX, "turned since, or width and height are swapped"),
        (6, STORED, STORED, (8, 40, 32, 60), "outside 96 x 48"),
        (1, STORED, STORED, (80, 160, 320, 240), "outside 96 x 48"),
        (1, STORED, STORED, (0.1, 0.2, 0.5, 1), "pixels, not shares"),
    ],
)
def test_a_box_of_uncertain_place_is_refused(tmp_path, orientation, stored, size, box, message):
    voc(photograph(tmp_path / "a.jpg", orientation, stored), size, box)
    with pytest.raises(NeuroDeployError, match=message):
        assert_boxes_hit(tmp_path)
