"""Raw DDSM and INbreast, on files that are made up after the formats' descriptions."""

import plistlib
import shutil
from base64 import b64decode

import imagecodecs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid

import neurodeploy as nd
from neurodeploy.data.images import open_image
from neurodeploy.data.ljpeg import decode
from neurodeploy.medical import open_cases
from neurodeploy.training import Recipe, predict
from neurodeploy.training.trainer import read_scans
from tests.neurodeploy.medical.test_dicom import write

WIDTH, HEIGHT = 40, 80
GREY = np.arange(WIDTH * HEIGHT, dtype=np.uint16).reshape(HEIGHT, WIDTH) + 700
TRIANGLE = "10 20 " + "3 " * 9 + "6 " * 9 + "0 " * 9 + "#"
"""Down to the right, back to the left, and up."""


def overlay(*lesions):
    each = (
        f"ABNORMALITY {n}\nLESION_TYPE MASS SHAPE OVAL MARGINS OBSCURED\nLESION_TYPE CALCIFICATION "
        f"TYPE PUNCTATE DISTRIBUTION N/A\nASSESSMENT 4\nSUBTLETY 3\nPATHOLOGY {pathology}\n"
        f"TOTAL_OUTLINES 2 \nBOUNDARY\n{chain}\n\tCORE\n\t1 1 2 4 6 0 #\n"
        for n, (pathology, chain) in enumerate(lesions, 1)
    )
    return f"TOTAL_ABNORMALITIES {len(lesions)}\n{''.join(each)}"


def write_case(folder, views, case="A-0001-1", digitiser="HOWTEK", grey=GREY):
    """`views` has each film's overlay, or None."""
    lines = ["ics_version 1.0", f"filename {case}", "FILM", f"DIGITIZER {digitiser} 43.5"]
    for view, marks in views.items():
        stem, word = f"{case.replace('-', '_')}.{view}", "OVERLAY" if marks else "NON_OVERLAY"
        lines += [f"{view} LINES {HEIGHT} PIXELS_PER_LINE {WIDTH} BITS_PER_PIXEL 12 {word}"]
        film = folder / f"{stem}.LJPEG"
        film.write_bytes(imagecodecs.jpeg8_encode(grey, lossless=True, bitspersample=16))
        if marks:
            (folder / f"{stem}.OVERLAY").write_text(marks)
    (folder / f"{case}.ics").write_text("\n".join(lines))
    return film


def pixels(lesion, size=(WIDTH, HEIGHT)):
    return lesion.label, *np.rint(np.multiply(lesion.corners, size * 2)).tolist()


@pytest.mark.parametrize(
    ("case", "digitiser", "grey"),
    [
        ("A-0001-1", "DBA", 5384),
        ("A-0001-1", "HOWTEK", 2949),
        ("C-0001-1", "LUMISYS", 3088),
        ("D-0001-1", "HOWTEK", 2994),
    ],
)
def test_a_density_of_one_is_the_same_grey_on_every_digitiser(tmp_path, case, digitiser, grey):
    levels = np.resize(np.uint16([grey, 0, 65535]), GREY.shape)
    image = open_image(write_case(tmp_path, {"LEFT_CC": None}, case, digitiser, levels))
    assert np.asarray(image)[0, :3].tolist() == [round(255 * 2 / 2.95), 0, 255]


def test_the_header_overrules_a_film_whose_sides_are_swapped(tmp_path):
    right = open_image(write_case(tmp_path, {"LEFT_CC": None}))
    swapped = open_image(write_case(tmp_path, {"LEFT_CC": None}, grey=GREY.reshape(WIDTH, -1)))
    assert right == swapped and right.size == (WIDTH, HEIGHT)


def test_ddsm_gives_lesions_shapes_and_patients(tmp_path):
    both = overlay(("MALIGNANT", TRIANGLE), ("BENIGN_WITHOUT_CALLBACK", "39 5 2 4 6 0 #"))
    views = {"LEFT_CC": both, "LEFT_MLO": None, "RIGHT_CC": overlay(("UNPROVEN", TRIANGLE))}
    write_case(tmp_path, views | {"RIGHT_MLO": both}).with_suffix(".OVERLAY").unlink()
    found = open_cases(tmp_path)
    marked, normal, unproven, lost = found.cases
    wanted = [("malignant", 10, 20, 20, 30), ("benign", 39, 5, 40, 7)]
    assert list(map(pixels, marked.objects)) == wanted
    assert (normal.objects, unproven.objects, lost.objects) == ([], None, None)
    assert {case.patient for case in found.cases} == {"A-0001"}
    with pytest.warns(UserWarning, match="2"):
        mask = read_scans(tmp_path, Recipe(size=160)).masks()[0, 0]
    assert (mask[56, 46], mask[43, 74]) == (255, 0)  # The triangle, and not its box's ellipse.
    rows = predict("busi-small", marked.path, tmp_path / "out", confidence=0).rows
    assert rows[0][0] == marked.path.name


@pytest.mark.parametrize(
    ("suffix", "change", "message"),
    [
        ("LJPEG", lambda x: x[:-50], "cut short"),
        ("LJPEG", lambda x: b"<html>", "no lossless JPEG"),
        ("ics", lambda x: x.replace(b"LINES 80", b"LINES 81"), "says 3,240"),
        ("ics", lambda x: x.replace(b"LEFT", b"RIGHT"), "a line LEFT_CC"),
        ("ics", lambda x: x.replace(b"HOWTEK", b"KODAK"), "no known calibration"),
        ("OVERLAY", lambda x: x.replace(b"TIES 1", b"TIES 2"), "TOTAL_ABNORMALITIES"),
        ("OVERLAY", lambda x: x.replace(b"6 6", b"6 8"), "digits from 0 to 7"),
        ("OVERLAY", lambda x: x.replace(b"10 20", b"100 20"), "outside its image"),
    ],
)
def test_a_damaged_case_is_refused(tmp_path, suffix, change, message):
    write_case(tmp_path, {"LEFT_CC": overlay(("BENIGN", TRIANGLE))})
    (file,) = tmp_path.glob(f"*.{suffix}")
    file.write_bytes(change(file.read_bytes()))
    with pytest.raises(nd.NeuroDeployError, match=message):
        open_image(open_cases(tmp_path).cases[0].path)


def test_a_film_needs_its_header(tmp_path):
    film = write_case(tmp_path, {"LEFT_CC": None})
    (tmp_path / "A-0001-1.ics").unlink()
    with pytest.raises(nd.NeuroDeployError, match=r"A-0001-1\.ics"):
        open_image(film)


BY_PREDICTOR = [
    "/9j/wwALDAADAAMBAREA/8QAGQABAAIDAAAAAAAAAAAAAAAADAEFCAkK/9oACAEBAAEAAD/83+efYag1a2jRtLH/2Q==",
    "/9j/wwALDAADAAMBAREA/8QAFwABAQEBAAAAAAAAAAAAAAAADAoLCP/aAAgBAQACAAA//gAYD/ed/wCwVa2zTDyv/9k=",
    "/9j/wwALDAADAAMBAREA/8QAFgABAQEAAAAAAAAAAAAAAAAACwwI/9oACAEBAAMAAJ/8AAB/eaAFhpa260P/AP/Z",
    "/9j/wwALDAADAAMBAREA/8QAGAABAAMBAAAAAAAAAAAAAAAADAEFCAr/2gAIAQEABAAAP/zf7z7DECzW0ByYj//Z",
    "/9j/wwALDAADAAMBAREA/8QAGQABAAIDAAAAAAAAAAAAAAAADAEFCAoL/9oACAEBAAUAAD/83+ee4agma2hwOR9//9k=",
    "/9j/wwALDAADAAMBAREA/8QAFgABAQEAAAAAAAAAAAAAAAAADAoI/9oACAEBAAYAAD/8AED+87hlCzW03gT3/9k=",
    "/9j/wwALDAADAAMBAREA/8QAFwAAAwEAAAAAAAAAAAAAAAAACgsMCP/aAAgBAQAHAACf/AAAf3mcNUS2tqHZIj//2Q==",
]
"""Nine fifth powers, as DDSM's own codec stores them with each predictor."""


@pytest.mark.parametrize("coded", BY_PREDICTOR, ids=range(1, 8))
def test_what_ddsms_own_codec_wrote_is_decoded(coded):
    assert decode(b64decode(coded), 9).ravel().tolist() == [n**5 % 4096 for n in range(9)]


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 7), max_size=15))
def test_a_chain_code_goes_clockwise_from_upwards(tmp_path_factory, digits):
    folder, chain = tmp_path_factory.mktemp("case"), f"20 40 {' '.join(map(str, digits))} #"
    write_case(folder, {"LEFT_CC": overlay(("BENIGN", chain))})
    angles = np.radians(45 * np.array(digits))
    path = np.rint(np.vstack([(20, 40), np.c_[np.sin(angles), -np.cos(angles)]])).cumsum(0)
    (lesion,) = open_cases(folder).cases[0].objects
    assert pixels(lesion) == ("benign", *path.min(0), *path.max(0) + 1)


def test_a_real_header_is_read(data, tmp_path):
    shutil.copy(data / "mammography_tables" / "D-4606-1.ics", tmp_path)
    film = np.full((6316, 3586), 2994, np.uint16)
    coded = imagecodecs.jpeg8_encode(film, lossless=True, bitspersample=12)
    (tmp_path / "D_4606_1.LEFT_MLO.LJPEG").write_bytes(coded)
    (case,) = open_cases(tmp_path).cases
    image = open_image(case.path)
    assert (case.objects, image.size, image.getextrema()) == ([], (3586, 6316), (173, 173))


MASS = "Mass", [(10.2, 20.7), (29.9, 20.1), (10.5, 49.5)]
SPECK = "Calcification", [(33.25, 7.5)]
IMAGES = {22678622: None, 22678646: [MASS, SPECK], 22614074: [MASS], 22614097: [SPECK]}
IMAGES |= {22614127: None, 11111111: [MASS]}
TABLE = "File Name;Bi-Rads\n22678622;1\n22678646;3\n22614074;4a\n22614097;2\n22614127;5\n"


def write_inbreast(root, images=IMAGES):
    for folder in ("AllDICOMs", "AllXML"):
        (root / folder).mkdir()
    for number, regions in images.items():
        name = f"{number}_{number // 1000:016x}_MG_R_CC_ANON.dcm"
        write(root / "AllDICOMs" / name, uid.SecondaryCaptureImageStorage, GREY)
        if regions:
            rois = [{"Name": x, "Point_px": list(map(str, points))} for x, points in regions]
            content = plistlib.dumps({"Images": [{"ImageIndex": 0, "ROIs": rois}]})
            (root / "AllXML" / f"{number}.xml").write_bytes(content)
    return root


@pytest.mark.parametrize("real", [False, True])
def test_inbreast_takes_its_classes_from_the_table(tmp_path, request, real):
    (table := write_inbreast(tmp_path) / "INbreast.csv").write_text(TABLE)
    if real:
        table.write_bytes(
            (request.getfixturevalue("data") / "mammography_tables" / table.name).read_bytes()
        )
    cases = {int(case.path.name[:8]): case for case in open_cases(tmp_path).cases}
    found = {
        k: x.objects and [(*pixels(y), y.ignored) for y in x.objects] for k, x in cases.items()
    }
    speck = "benign", 33, 7, 34, 8, True
    assert found == {
        22678622: [],
        22678646: [("benign", 10, 20, 30, 50, False), speck],
        22614074: [("malignant", 10, 20, 30, 50, False)],
        22614097: [speck],
        22614127: None,
        11111111: None,
    }
    assert cases[22678622].patient == cases[22678646].patient != cases[22614074].patient


def test_inbreast_without_its_table_has_plain_lesions(tmp_path):
    found = open_cases(write_inbreast(tmp_path)).annotated()
    assert (found.classes, len(found)) == (["lesion"], 4)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("INbreast.csv", "File Name;ACR\n22678646;3", "one column 'Bi-Rads'"),
        ("INbreast.csv", TABLE + "22678646;5", "two Bi-Rads"),
        ("INbreast.csv", TABLE + "22678647;0", "from 1 to 6"),
        ("AllXML/22678646.xml", "<plist><dict>", "22678646.xml is not valid"),
        ("AllXML/22678646.xml", "<plist><dict/></plist>", "lacks 'Images'"),
    ],
)
def test_damaged_inbreast_files_are_named(tmp_path, name, text, message):
    (write_inbreast(tmp_path) / name).write_text(text)
    with pytest.raises(nd.NeuroDeployError, match=message):
        open_cases(tmp_path)
