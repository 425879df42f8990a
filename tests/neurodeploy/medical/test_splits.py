import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import neurodeploy as nd
from neurodeploy.data.images import open_image
from neurodeploy.medical import Case
from neurodeploy.medical.splits import groups_of, signature, split
from neurodeploy.tasks.detection.formats import Object
from tests.scans import tissue


def cases_of(patients):
    kinds = [[Object(label, (0, 0, 1, 1))] for label in "aab"]
    return [Case(Path(), kinds[row % 3], patient) for row, patient in enumerate(patients)]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from([None, *"abcdef"]), max_size=30), st.integers(2, 5), st.integers(0))
def test_folds_hold_each_image_once_and_keep_patients_and_copies_together(patients, folds, seed):
    cases = cases_of([*patients, *[None] * 12])
    signatures = np.random.default_rng(seed).random((len(cases), 256)) < 0.5
    signatures[-1] = signatures[0] ^ (np.arange(256) < 20)
    parts = np.array([split(cases, signatures, folds, n + 1, True, seed) for n in range(folds)])
    assert ((parts == "test").sum(axis=0) == 1).all() and (parts == "test").any(axis=1).all()
    assert (parts[:, 0] == parts[:, -1]).all()
    for row, patient in enumerate(patients):
        assert not patient or (parts[:, row] == parts[:, patients.index(patient)]).all()
    assert (parts[0] == split(cases, signatures, folds, 1, True, seed)).all()


def test_each_fold_gets_its_share_of_each_class():
    cases, signatures = cases_of([None] * 60), np.random.default_rng(0).random((60, 256)) < 0.5
    held_out = split(cases, signatures, 5, 2, False, 0) == "test"
    assert (held_out.sum(), held_out[2::3].sum()) == (12, 4)
    assert (held_out != (split(cases, signatures, 5, 2, False, 1) == "test")).any()
    with pytest.raises(nd.NeuroDeployError, match="only 2 distinct patients"):
        split(cases_of("aabb"), signatures[:4], 5, 1, False, 0)


def test_grouping_holds_no_table_of_all_pairs():
    cases, signatures = cases_of([None] * 2000), np.random.default_rng(0).random((2000, 256)) < 0.5
    tracemalloc.start()
    groups, (_, peak) = groups_of(cases, signatures), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(set(groups)) == 2000 and peak < 2000**2


def test_a_resized_and_darkened_copy_is_a_duplicate():
    images = [Image.fromarray(np.uint8(tissue(seed))) for seed in range(3)]
    images.append(images[1].resize((100, 90)).point(lambda value: value * 0.8))
    groups = groups_of(cases_of([None] * 4), np.array(list(map(signature, images))))
    assert groups.tolist() == [0, 1, 2, 1]


def test_busi_has_one_picture_under_two_diagnoses(data):
    names = ("benign/benign (433)", "malignant/malignant (145)", "benign/benign (1)")
    signatures = [signature(open_image(data / "busi" / f"{name}.png")) for name in names]
    assert groups_of(cases_of([None] * 3), np.array(signatures)).tolist() == [0, 0, 1]
