import tracemalloc

import numpy as np
import pytest

from neurodeploy import NeuroDeployError, Preprocessing, open_data

PIXELS = np.random.default_rng(0).integers(0, 256, (70, 4, 5, 3), np.uint8)
PLANES = PIXELS.transpose(0, 3, 1, 2) / np.float32(255)


def read(path, shape=(3, 4, 5), *options):
    return np.concatenate(list(open_data(path, shape, *options)))


@pytest.mark.parametrize(
    "stored",
    [PIXELS, np.asfortranarray(PIXELS), PIXELS * np.uint16(257), PLANES, PLANES.astype(">f8")],
    ids=["8-bit", "by column", "16-bit", "float", "big-endian"],
)
def test_every_way_to_store_the_samples_gives_the_same_batches(tmp_path, stored):
    np.save(tmp_path / "a.npy", stored)
    np.savez(tmp_path / "b.npz", stored)
    np.savez_compressed(tmp_path / "c.npz", ids=np.arange(70), images=stored, labels=np.arange(70))
    for name in ("a.npy", "b.npz", "c.npz"):
        np.testing.assert_allclose(read(tmp_path / name), PLANES, 1e-6)
    np.testing.assert_allclose(read(tmp_path / "a.npy", (4, 5, 3)), PIXELS / 255, 1e-6)


@pytest.mark.parametrize("shape", [(1, 4, 4), (4, 4, 1), (4, 4), (16,)])
def test_grey_images_fit_each_layout(tmp_path, shape):
    np.save(tmp_path / "a.npy", PIXELS[:, :, :4, 0])
    expected = PLANES[:, 0, :, :4].reshape(-1, *shape)
    np.testing.assert_array_equal(read(tmp_path / "a.npy", shape), expected)


def test_normalisation_is_applied_once(tmp_path):
    steps = Preprocessing(mean=(0.1, 0.5, 0.7), std=(0.2,), bgr=True)
    expected = (PLANES[:, ::-1] - np.reshape(steps.mean, (3, 1, 1))) / 0.2
    for name, array in {"pixels": PIXELS, "unit": PLANES, "done": expected}.items():
        np.save(tmp_path / name, array)
    stored = open_data(tmp_path / "pixels.npy", (3, 4, 5), steps).preprocessing.to_dict()
    for name in ("pixels.npy", "unit.npy", "done.npy"):
        found = read(tmp_path / name, (3, 4, 5), Preprocessing.from_dict(stored))
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_limit_keeps_samples_and_labels_together(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", x=PIXELS, y=np.arange(70))
    data = open_data(tmp_path / "a.npz", (3, 4, 5), limit=9)
    labels = data.labels(70)
    assert len(labels) == 9 and labels.max() > 35
    np.testing.assert_array_equal(np.concatenate(list(data)), PLANES[labels])


def test_several_inputs_go_by_name(tmp_path):
    np.savez(tmp_path / "a.npz", right=np.ones((5, 2)), left=np.zeros((5, 3)))
    left, right = open_data(tmp_path / "a.npz", {"left": (3,), "right": (2,)}).head
    assert (left.shape, right.sum()) == ((5, 3), 10)


def test_a_large_file_is_never_in_memory_whole(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", np.zeros((4000, 4000), np.uint8))
    tracemalloc.start()
    samples = sum(map(len, open_data(tmp_path / "a.npz", (4000,))))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert samples == 4000 and peak < 8e6


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.where(np.arange(70).reshape(-1, 1, 1, 1) == 66, np.nan, PLANES), "Sample 66 .* NaN"),
        (PIXELS[:, :3], r"shape \(3, 5, 3\), but the model takes \(3, 4, 5\)"),
        (PIXELS[:0], "no samples"),
        (np.array([{}]), "holds object"),
    ],
)
def test_bad_arrays_are_named(tmp_path, array, message):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(NeuroDeployError, match=message):
        read(tmp_path / "a.npy")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_damage_gives_a_message_or_the_right_values(tmp_path, save):
    path, rng = tmp_path / "a.npz", np.random.default_rng(0)
    save(path, images=PIXELS)
    whole = path.read_bytes()
    refused = 0
    for place in [*range(0, 200, 3), *rng.integers(len(whole), size=40), *range(-80, 0, 2)]:
        flipped = bytearray(whole)
        flipped[place] ^= 1 << rng.integers(8)
        for damaged in (flipped, whole[:place]):
            path.write_bytes(damaged)
            try:
                np.testing.assert_array_equal(read(path), PLANES)
            except NeuroDeployError as error:
                refused += "a.npz" in str(error)
    assert refused > 200
