"""Finds out how a folder of images marks its lesions."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from neurodeploy_sim.errors import NeuroDeployError
from neurodeploy_sim.files import PathLike

from ..data.images import find_files, is_dicom, is_image
from ..data.labels import labels_by_file
from ..detection.annotations import find_annotations, images_within
from ..detection.formats import Object
from .cases import Case, Collection
from .cbis import read_cbis
from .headers import Header, read_header, read_presented
from .masks import read_masked
from .mias import read_mias

_PATIENT_HEADINGS = ("patient", "patientid", "subject", "subjectid", "case", "caseid")


def _from_boxes(root: Path, images: Sequence[Path]) -> Collection:
    found = find_annotations(root, images, None) if images else None
    if not found:
        return Collection(root, [Case(image, None) for image in images])

    def named(each: Object) -> Object:
        if isinstance(each.label, str) or not found.classes:
            return each._replace(label=str(each.label))
        if each.label >= len(found.classes):
            raise NeuroDeployError(f"{root} has a box of class {each.label}, which has no name.")
        return each._replace(label=found.classes[each.label])

    # In these formats an image without objects usually has no file.
    pairs = zip(images, found.objects, strict=True)
    return Collection(root, [Case(image, list(map(named, each or ()))) for image, each in pairs])


def _with_patients(found: Collection, headers: Sequence[Header], tables: list[Path]) -> Collection:
    known = {header.path: header.patient or None for header in headers}
    patients = [case.patient or known.get(case.path) for case in found.cases]
    for table in tables:
        if table.name.casefold() == "patients.csv":
            patients = [*labels_by_file(table, found.names, _PATIENT_HEADINGS)]
    pairs = zip(found.cases, patients, strict=True)
    return replace(found, cases=[replace(case, patient=patient) for case, patient in pairs])


def open_cases(data: PathLike) -> Collection:
    """Read one image, or a folder in any layout of docs/medical-data.md."""
    path = Path(data)
    if not path.exists():
        raise NeuroDeployError(f"The data {path} does not exist.")
    if path.is_file():
        return Collection(path.parent, [Case(path, None)])
    root = images_within(path)
    files = find_files(root)
    headers = [read_header(file) for file in files if is_dicom(file)]
    pictures = {header.path: bool(header.size) for header in headers}
    images = [file for file in files if pictures.get(file, is_image(file))]
    tables = [file for file in files if file.suffix.lower() in (".txt", ".csv", ".tsv")]
    readers = (
        lambda: read_cbis(root, images, headers, tables),
        lambda: read_mias(root, images, tables),
        lambda: read_presented(root, headers),
        lambda: read_masked(root, images),
    )
    found = next(filter(None, (read() for read in readers)), None) or _from_boxes(root, images)
    if not found:
        raise NeuroDeployError(f"{path} holds no images.")
    return _with_patients(found, headers, tables)
