import numpy as np
import pydicom
import pytest
from pydicom import Dataset, uid

import neurodeploy as nd
from neurodeploy.data.images import open_image
from neurodeploy.explain import explain
from neurodeploy.medical import open_cases
from neurodeploy.training import Recipe, evaluate, train
from tests.scans import save, tissue

SECRET = "Lovelace"
RAMP = np.arange(0, 4096, 2, dtype=np.uint16).reshape(32, 64)


def item(**values):
    dataset = Dataset()
    dataset.update(values)
    return dataset


def write(path, kind, pixels=None, shade="MONOCHROME2", **values):
    dataset = item(SOPClassUID=kind, PatientName=f"{SECRET}^Ada", PatientID=f"{SECRET}-1")
    dataset.file_meta = pydicom.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.SOPInstanceUID = uid.generate_uid()
    if pixels is not None:
        dataset.set_pixel_data(pixels, shade, 12)
    dataset.update(values)
    dataset.save_as(path, enforce_file_format=True)
    return item(ReferencedSOPInstanceUID=dataset.SOPInstanceUID)


def film(path, **values):
    return write(path, uid.DigitalMammographyXRayImageStorageForPresentation, RAMP, **values)


@pytest.mark.parametrize(
    ("values", "low", "high"),
    [
        ({}, 0, 4094),
        ({"shade": "MONOCHROME1"}, 4094, 0),
        ({"WindowCenter": [1000, 9], "WindowWidth": [1001, 9]}, 499.5, 1499.5),
        ({"WindowCenter": 4000, "WindowWidth": 4001, "shade": "MONOCHROME1"}, 5999.5, 1999.5),
        (
            {"WindowCenter": 0, "WindowWidth": 2001, "RescaleSlope": 2, "RescaleIntercept": -2000},
            499.75,
            1499.75,
        ),
    ],
)
def test_pixels_are_as_a_viewer_shows_them(tmp_path, values, low, high):
    film(tmp_path / "IM0001", **values)
    wanted = ((RAMP - float(low)) / (high - low)).clip(0, 1) * 255
    np.testing.assert_allclose(open_image(tmp_path / "IM0001"), wanted, atol=0.51)


@pytest.fixture
def study(tmp_path):
    root = tmp_path / "study"
    root.mkdir()
    marked, clear, _ = (film(root / f"{name}.dcm") for name in ("a", "b", "c"))
    graphics = [
        item(GraphicType=kind, GraphicAnnotationUnits=units, GraphicData=points)
        for kind, units, points in (
            ("CIRCLE", "PIXEL", [20.0, 10.0, 23.0, 14.0]),
            ("CIRCLE", "DISPLAY", [0.5, 0.5, 0.75, 0.5]),
            ("ELLIPSE", "PIXEL", [10.0, 14.0, 10.0, 26.0, 8.0, 20.0, 12.0, 20.0]),
            ("POLYLINE", "PIXEL", [0.0, 0.0, 9.0, 9.0]),
        )
    ]
    area = item(DisplayedAreaTopLeftHandCorner=[33, 1], DisplayedAreaBottomRightHandCorner=[64, 32])
    write(
        root / "PR0001",
        uid.GrayscaleSoftcopyPresentationStateStorage,
        ReferencedSeriesSequence=[item(ReferencedImageSequence=[marked, clear])],
        DisplayedAreaSelectionSequence=[area],
        GraphicAnnotationSequence=[
            item(ReferencedImageSequence=[marked], GraphicObjectSequence=graphics)
        ],
    )
    return root


def test_circles_of_a_presentation_state_become_boxes(study):
    marked, clear, unknown = open_cases(study).cases
    boxes = np.multiply([each.corners for each in marked.objects], (64, 32, 64, 32))
    np.testing.assert_allclose(boxes, [[15, 5, 25, 15], [40, 8, 56, 24], [8, 14, 12, 26]])
    assert (clear.objects, unknown.objects) == ([], None)
    assert marked.patient == clear.patient is not None


def test_no_patient_detail_reaches_an_output(study, tmp_path, caplog, recwarn):
    with pydicom.config.disable_value_validation():
        film(study / "d.dcm", SeriesInstanceUID=SECRET, StudyDescription=SECRET * 20)
    result = explain("busi-small", study, tmp_path / "out", occlude=False, limit=1)
    written = [path.read_bytes().decode("latin-1") for path in (tmp_path / "out").iterdir()]
    film(study / "e.dcm", WindowCenter=1, WindowWidth=9, VOILUTFunction=SECRET.upper())
    with pytest.raises(nd.NeuroDeployError, match=r"e\.dcm is damaged") as refusal:
        open_image(study / "e.dcm")
    said = [result.render("json"), repr(open_cases(study)), str(refusal.value), caplog.text]
    said += [str(each.message) for each in recwarn]
    assert len(written) == 2
    assert SECRET.lower() not in " ".join(written + said).lower()


def test_a_run_holds_no_patient_detail(tmp_path):
    (scans := tmp_path / "scans").mkdir()
    for n in range(4):
        pixels, person = np.uint16(tissue(n) * 8), {"PatientID": f"{SECRET}-{n // 2}"}
        write(scans / f"{n}.dcm", uid.UltrasoundImageStorage, pixels, **person)
        save(scans / f"{n}_mask.png", np.pad(np.ones((16, 16), bool), 24))
    recipe = Recipe(backbone="small", size=64, epochs=1, folds=2, pyramid=False)
    detector = train(scans, tmp_path / "run", recipe, device="cpu")
    assert list(detector.split["test"]) in (["0.dcm", "1.dcm"], ["2.dcm", "3.dcm"])
    written = [path.read_bytes().decode("latin-1") for path in (tmp_path / "run").iterdir()]
    assert SECRET not in " ".join([*written, evaluate(detector, scans).render("json")])


def test_a_report_beside_a_scan_is_not_quoted(tmp_path):
    film(tmp_path / "a.dcm")
    (tmp_path / "a.txt").write_text(f"PatientName {SECRET}")
    with pytest.raises(nd.NeuroDeployError, match=r"a\.txt holds words") as refusal:
        open_cases(tmp_path)
    assert SECRET not in str(refusal.value)


def test_a_cut_file_is_named(tmp_path):
    film(path := tmp_path / "a.dcm")
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(nd.NeuroDeployError, match=r"a\.dcm is damaged"):
        open_image(path)
