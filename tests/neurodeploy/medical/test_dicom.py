from importlib.util import find_spec

import numpy as np
import pydicom
import pytest
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate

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


@pytest.mark.parametrize("name", ["a.dcm", "IM0001"])
@pytest.mark.parametrize("form", ["no preamble", "implicit", "explicit", "big-endian"])
def test_a_file_without_a_preamble_is_read(tmp_path, name, form):
    film(path := tmp_path / name)
    wanted, dataset = open_image(path), pydicom.dcmread(path)
    if form == "no preamble":
        path.write_bytes(path.read_bytes()[132:])
    else:
        bare, little = item(**{x.keyword: x.value for x in dataset}), form != "big-endian"
        bare.PixelData = RAMP.astype("<u2" if little else ">u2").tobytes()
        bare.save_as(path, implicit_vr=form == "implicit", little_endian=little)
    np.testing.assert_array_equal(open_image(path), wanted)
    assert [case.patient for case in open_cases(tmp_path).cases] == [f"{SECRET}-1"]


@pytest.mark.parametrize("content", [b"", bytes(500), b"Some notes. " * 30])
def test_what_is_no_dicom_is_not_passed_over(tmp_path, content):
    film(tmp_path / "a.dcm")
    (tmp_path / "b.dcm").write_bytes(content)
    with pytest.raises(nd.NeuroDeployError, match=r"b\.dcm is damaged or is no DICOM"):
        open_cases(tmp_path)


@pytest.mark.skipif(any(map(find_spec, ("pylibjpeg", "gdcm"))), reason="a decoder is installed")
@pytest.mark.parametrize(
    ("syntax", "advice"),
    [
        (uid.JPEGExtended12Bit, "decoder. Run: pip install pylibjpeg pylibjpeg-libjpeg$"),
        (uid.JPEGLosslessSV1, "decoder. Run: pip install python-gdcm, or pip install pylibjpeg "),
        (uid.HTJ2K, "decoder. Run: pip install pylibjpeg pylibjpeg-openjpeg$"),
        (uid.JPEG2000, "unless the file is damaged.*pylibjpeg-openjpeg"),
        (uid.MPEG2MPML, "MPEG2 .* Export it uncompressed"),
        ("1.2.3.4", "a private transfer syntax"),
    ],
)
def test_the_decoder_that_a_compression_needs_is_named(tmp_path, syntax, advice):
    film(path := tmp_path / "a.dcm")
    dataset = pydicom.dcmread(path)
    dataset.file_meta.TransferSyntaxUID, dataset.PixelData = syntax, encapsulate([bytes(4096)])
    dataset.save_as(path, implicit_vr=False, little_endian=True)
    with pytest.raises(nd.NeuroDeployError, match=advice):
        open_image(path)


def test_twelve_bit_colour_and_floating_point_fill_the_range(tmp_path):
    write(tmp_path / "a.dcm", uid.SecondaryCaptureImageStorage, np.dstack([RAMP] * 3), "RGB")
    np.testing.assert_allclose(open_image(tmp_path / "a.dcm").convert("L"), RAMP / 16.06, atol=0.6)
    film(path := tmp_path / "b.dcm", BitsAllocated=32, FloatPixelData=np.float32(RAMP).tobytes())
    dataset = pydicom.dcmread(path)
    del dataset.PixelData, dataset.BitsStored, dataset.PixelRepresentation
    dataset.save_as(path)
    np.testing.assert_allclose(open_image(path), RAMP / 16.06, atol=0.6)
