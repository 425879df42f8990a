import json
from collections import Counter

import cv2
import numpy as np
import pytest
from PIL import Image

import neurodeploy as nd
from neurodeploy.data.images import open_image
from neurodeploy.medical import open_cases
from tests.scans import save, tissue


def mask(*boxes, value=255):
    pixels = np.zeros((64, 64), np.uint8)
    for left, top, right, bottom in boxes:
        pixels[top:bottom, left:right] = value
    return pixels


def contents(root, side=64):
    found = open_cases(root)
    return {
        name: case.objects
        and [(x.label, *(round(c * side) for c in x.corners)) for x in case.objects]
        for name, case in zip(found.names, found.cases, strict=True)
    }


def test_busi_has_several_masks_to_an_image_and_normal_images(tmp_path):
    for name in ("benign/benign (1)", "benign/benign (10)", "normal/normal (1)", "normal/bare"):
        save(tmp_path / f"{name}.png", tissue(0))
    save(tmp_path / "benign/benign (1)_mask.png", mask((2, 4, 20, 30), (60, 60, 61, 61)) > 0)
    save(tmp_path / "benign/benign (1)_MASK_1.PNG", np.dstack([mask((40, 8, 50, 16))] * 4))
    save(tmp_path / "normal/normal (1)_mask.png", mask())
    assert contents(tmp_path) == {
        "benign/benign (1).png": [("benign", 40, 8, 50, 16), ("benign", 2, 4, 20, 30)],
        "benign/benign (10).png": None,
        "normal/bare.png": [],
        "normal/normal (1).png": [],
    }
    assert "1 of 4 images" in open_cases(tmp_path).annotated().notes[-1]
    assert open_cases(tmp_path / "benign").classes == ["benign"]
    assert nd.open_data(tmp_path / "normal", (1, 8, 8)).samples == 2


@pytest.mark.parametrize(("suffix", "value"), [("png", 1), ("jpg", 255)])
def test_a_folder_of_masks_beside_one_of_images(tmp_path, suffix, value):
    save(tmp_path / "train/images/a.jpg", tissue(0))
    save(tmp_path / f"train/Masks/a.{suffix}", mask((3, 5, 13, 21), (30, 30, 41, 39), value=value))
    wanted = [("lesion", 3, 5, 13, 21), ("lesion", 30, 30, 41, 39)]
    assert contents(tmp_path) == {"train/images/a.jpg": wanted}


def test_a_mask_of_other_proportions_is_refused(tmp_path):
    save(tmp_path / "a.png", tissue(0))
    save(tmp_path / "a_mask.png", mask((1, 1, 9, 9))[:32])
    with pytest.raises(nd.NeuroDeployError, match=r"a_mask\.png is 64 x 32"):
        open_cases(tmp_path)


def test_boxes_and_a_table_of_patients(tmp_path):
    for name in "ab":
        save(tmp_path / f"{name}.png", tissue(0))
    (tmp_path / "a.txt").write_text("1 0.5 0.5 0.25 0.5")
    (tmp_path / "classes.txt").write_text("cyst\nmass")
    (tmp_path / "patients.csv").write_text("File;Label;Patient ID\r\nb.png;x;7\r\na.png;y;8\r\n")
    assert contents(tmp_path) == {"a.png": [("mass", 24, 16, 40, 48)], "b.png": []}
    assert [case.patient for case in open_cases(tmp_path).cases] == ["8", "7"]
    assert "count as normal: 1 of 2" in open_cases(tmp_path).notes[0]


def test_an_image_that_a_coco_file_omits_is_not_normal(tmp_path):
    for name in "abc":
        save(tmp_path / f"{name}.png", tissue(0))
    table = {
        "images": [{"id": x, "file_name": f"{x}.png", "width": 64, "height": 64} for x in "ab"],
        "categories": [{"id": 1, "name": "solid mass"}, {"id": 2, "name": "Solid_Mass"}],
        "annotations": [{"image_id": "a", "category_id": n, "bbox": [n, 2, 3, 4]} for n in (1, 2)],
    }
    (tmp_path / "boxes.json").write_text(json.dumps(table))
    lesions = [("solid mass", 1, 2, 4, 6), ("solid mass", 2, 2, 5, 6)]
    assert contents(tmp_path) == {"a.png": lesions, "b.png": [], "c.png": None}


def test_mias_as_pandas_writes_it_with_decimal_commas(tmp_path):
    (tmp_path / "info.csv").write_text(";REFNUM;BG\n0;mdb001;G;CIRC;B;256,0;128,0;64,0")
    save(tmp_path / "mdb001.png", tissue(0))
    assert contents(tmp_path) == {"mdb001.png": [("benign", 12, 52, 20, 60)]}


def test_an_empty_table_is_named_as_the_reason_for_no_lesions(tmp_path):
    (tmp_path / "Info.txt").touch()
    save(tmp_path / "mdb001.png", tissue(0))
    with pytest.raises(nd.NeuroDeployError, match=r"Info\.txt has no row"):
        open_cases(tmp_path).annotated()


def test_a_mias_table_is_read_by_its_headings(tmp_path):
    rows = [
        "Radius,Y,X,Severity,Film,Class,Note",
        "64,128,256,B,mdb001,CIRC,",
        ",,,M,mdb002,CALC,7",
    ]
    (tmp_path / "info.csv").write_text("\n".join(rows))
    for number in (1, 2):
        save(tmp_path / f"mdb00{number}.png", tissue(0))
    assert list(contents(tmp_path).values()) == [[("benign", 12, 52, 20, 60)], None]


@pytest.mark.parametrize("row", ["mdb001;G;CIRC;B;322;1.000;43", "mdb001 CIRC B 322 100 43"])
def test_a_doubtful_mias_row_is_neither_guessed_nor_dropped(tmp_path, row):
    (tmp_path / "Info.txt").write_text(f"mdb001 G CIRC B 256 128 64\n{row}")
    save(tmp_path / "mdb001.png", tissue(0))
    with pytest.raises(nd.NeuroDeployError, match=f"The line '{row}'"):
        open_cases(tmp_path)


@pytest.mark.parametrize("separator", [" ", ",", ";", "\t"])
def test_mias_counts_rows_from_the_bottom(tmp_path, separator):
    rows = ["REFNUM BG CLASS", "mdb001 G CIRC B 256 128 64", "mdb002 D NORM "]
    rows += ["mdb003 F CALC M *NOTE 3*", "mdb004 F MISC B 512 512 32", "mdb004 F MISC M 16 1008 32"]
    (tmp_path / "Info.txt").write_text("\r\n".join(rows).replace(" ", separator))
    for number in range(1, 5):
        save(tmp_path / f"mdb00{number}.pgm", tissue(number))
    assert list(contents(tmp_path).values()) == [
        [("benign", 12, 52, 20, 60)],
        [],
        None,
        [("benign", 30, 30, 34, 34), ("malignant", 0, 0, 3, 3)],
    ]
    assert [case.patient for case in open_cases(tmp_path).cases] == ["1", "1", "2", "2"]
    (tmp_path / "Info.txt").write_text("mdb001 G CIRC B 2560 128 64")
    with pytest.raises(nd.NeuroDeployError, match=r"2560.*1024 x 1024"):
        open_cases(tmp_path)


def test_cbis_tells_masks_from_crops_by_their_size(tmp_path):
    rows = []
    for number, pathology in ((1, "BENIGN_WITHOUT_CALLBACK"), (2, "MALIGNANT")):
        name = f"Mass-Test_P_0000{number}_LEFT_CC"
        marks = f"{name}_1/1.3/1.{number}5/00000"
        paths = f'{name}/1.2/1.{number}4/000000.dcm,{marks}0.dcm,"{marks}1.dcm\n"'
        if number == 1:  # With the columns in another order.
            paths = ",".join(reversed(paths.split(",")))
        rows.append(f"P_0000{number},4,LEFT,CC,1,mass,{pathology},5,{paths}")
        save(tmp_path / name / "study/film.png", tissue(0))
        save(tmp_path / f"{name}_1/study/1-1.png", tissue(1, 16))
        save(tmp_path / f"{name}_1/study/1-2.png", mask((8, 4, 20, 30))[: 66 - 2 * number])
    (tmp_path / "mass_case_description_test_set.csv").write_text("\n".join(["patient_id", *rows]))
    assert list(contents(tmp_path).values()) == [[("benign", 8, 4, 20, 30)], None]
    assert "another size: 1" in open_cases(tmp_path).notes[0]


def test_scans_are_equalised_smoothed_and_resized_with_lanczos(tmp_path):
    grey = np.uint8(tissue(0).clip(0, 255))
    grey[0, :2] = 0, 255
    even = cv2.GaussianBlur(cv2.createCLAHE(1, (2, 2)).apply(grey), (3, 3), 0)
    wanted = np.asarray(Image.fromarray(even).resize((24, 24), Image.Resampling.LANCZOS))
    steps = nd.Preprocessing(scan=True, clahe=True)
    for stored in (grey, grey.astype(np.uint16) * 16):  # The second has 12 bits in 16.
        image = open_image(save(tmp_path / "a.png", stored))
        np.testing.assert_allclose(steps.image(image, (1, 24, 24))[0] * 255, wanted, atol=1e-3)


def test_the_public_sets_have_their_published_counts(data):
    mias = open_cases(data / "mias").annotated()
    lesions = Counter(x.label for case in mias.cases for x in case.objects)
    assert (len(mias), lesions.total(), lesions["malignant"]) == (318, 119, 51)
    assert len(open_cases(data / "busi" / "malignant").annotated()) == 210
    cbis = open_cases(data / "cbis_ddsm_dicom")
    assert sorted(Counter(case.patient for case in cbis.cases).values()) == [2, 2]
    with pytest.raises(nd.NeuroDeployError, match="mask that is missing"):
        cbis.annotated()
