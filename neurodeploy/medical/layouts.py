"""Finds out how a folder of images marks its lesions."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from neurodeploy.data.images import find_files, is_dicom, is_image
from neurodeploy.data.labels import labels_by_file
from neurodeploy.tasks.detection.annotations import find_annotations, images_within
from neurodeploy.tasks.detection.classes import class_key
from neurodeploy.tasks.detection.formats import Object
from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.files import PathLike

from .cases import Case, Collection
from .cbis import read_cbis
from .ddsm import read_ddsm
from .headers import Header, read_header, read_presented
from .inbreast import read_inbreast
from .masks import read_masked, without_masks
from .mias import read_mias

_PATIENT_HEADINGS = ("patient", "patientid", "subject", "subjectid", "case", "caseid")


def _from_boxes(root: Path, images: Sequence[Path]) -> Collection:
    found = find_annotations(root, images, None) if images else None
    if not found:
        return Collection(root, [Case(image, None) for image in images])

    spellings: dict[str, str] = {}

    def named(each: Object) -> Object:
        name = str(each.label)
        if isinstance(each.label, int) and found.classes:
            if each.label >= len(found.classes):
                raise NeuroDeployError(f"{root} has a box of class {name}, which has no name.")
            name = found.classes[each.label]
        return each._replace(label=spellings.setdefault(class_key(name), name))

    # A file for each image is usually left out where there is nothing to mark.
    unlisted: list[Object] | None = None if found.lists_empty else []
    cases = [
        Case(image, unlisted if objects is None else list(map(named, objects)))
        for image, objects in zip(images, found.objects, strict=True)
    ]
    bare = 0 if found.lists_empty else found.objects.count(None)
    note = f"Images without an annotation file count as normal: {bare} of {len(images)}."
    return Collection(root, cases, [note] * bool(bare))


def _with_patients(found: Collection, headers: Sequence[Header], tables: list[Path]) -> Collection:
    known = {header.path: header.patient or None for header in headers}
    patients = [case.patient or known.get(case.path) for case in found.cases]
    for table in tables:
        if table.name.casefold() == "patients.csv":
            patients = [*labels_by_file(table, found.names, _PATIENT_HEADINGS)]
    pairs = zip(found.cases, patients, strict=True)
    return replace(found, cases=[replace(case, patient=patient) for case, patient in pairs])


def open_cases(data: PathLike, lesions: bool = True) -> Collection:
    """Read one image, or a folder in any layout of docs/medical-data.md.

    `lesions=False` is for listing the images: masks and boxes beside them are not read.
    """
    path = Path(data)
    if not path.exists():
        raise NeuroDeployError(f"The data {path} does not exist.")
    if path.is_file():
        return Collection(path.parent, [Case(path, None)])
    root = images_within(path)
    files = find_files(root)
    headers = [read_header(file) for file in files if is_dicom(file)]
    sizes = {header.path: header.size for header in headers}
    images = [file for file in files if sizes.get(file, is_image(file))]
    tables = [file for file in files if file.suffix.lower() in (".txt", ".csv", ".tsv")]
    found = read_cbis(root, images, headers, tables) or read_mias(root, images, tables)
    if lesions:
        found = found or read_ddsm(root, files) or read_inbreast(root, files, headers)
        found = found or read_presented(root, headers) or read_masked(root, images)
        found = found or _from_boxes(root, images)
        if not (found.classes or found.notes):
            unread = (x for x in tables if re.search(r"^info$|case_description", x.stem.lower()))
            found = replace(found, notes=[f"{x.name} has no row for these images." for x in unread])
    elif not found:
        found = Collection(root, [Case(image, None) for image in without_masks(root, images)])
    if not found:
        raise NeuroDeployError(f"{path} holds no images.")
    return _with_patients(found, headers, tables) if lesions else found
