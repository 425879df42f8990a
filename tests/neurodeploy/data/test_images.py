import numpy as np
import pytest
from PIL import Image

from benchmarks import models
from neurodeploy import NeuroDeployError, Preprocessing, open_data

GREY = np.random.default_rng(0).integers(0, 256, (6, 8), np.uint8)


def write(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(GREY).save(folder / name)


@pytest.mark.parametrize("shape", [(1, 6, 8), (3, 6, 8), (6, 8, 3)])
def test_one_picture_saved_in_many_ways_gives_one_sample(tmp_path, shape):
    image = Image.fromarray(GREY)
    for mode in ("L", "LA", "P", "RGB", "RGBA"):
        image.convert(mode).save(tmp_path / f"{mode} é.PNG")
    Image.fromarray(GREY * np.uint16(257)).save(tmp_path / "deep.png")
    Image.fromarray(GREY * np.uint16(257)).save(tmp_path / "deep.tiff")
    turned = Image.Exif()
    turned[0x0112] = 6
    image.rotate(90, expand=True).save(tmp_path / "turned.png", exif=turned)
    for stray in ("Thumbs.db", "._L.png", "notes.txt"):
        (tmp_path / stray).write_text("not an image")
    (batch,) = open_data(tmp_path, shape).head
    expected = GREY[..., None] if shape[-1] == 3 else GREY
    np.testing.assert_allclose(batch, np.broadcast_to(expected / 255, (8, *shape)), 1e-6)


def test_images_are_stretched_unless_cropped(tmp_path):
    flag = np.zeros((10, 30), np.uint8)
    flag[:, 10:20] = 255
    Image.fromarray(flag).save(tmp_path / "wide.png")
    Image.fromarray(flag.T).save(tmp_path / "tall.png")
    assert open_data(tmp_path, (1, 10, 10)).head[0].mean() == pytest.approx(1 / 3, abs=0.02)
    assert open_data(tmp_path, (1, 10, 10), Preprocessing(crop=1)).head[0].min() == 1


def test_imagenet_preprocessing_and_the_table_beside_the_folder(data):
    steps = Preprocessing(mean=models.MEAN, std=models.STD, crop=0.875)
    folder = open_data(data / "imagenet_sample" / "calibration", (3, 224, 224), steps, limit=8)
    images, labels = models.imagenet("calibration")
    np.testing.assert_array_equal(folder.labels(1000), labels[folder.rows])
    np.testing.assert_allclose(folder.head[0], images[folder.rows], atol=1e-5)


def test_class_folders(tmp_path):
    write(tmp_path, "named/dog/1.png", "named/cat/2.png", "numbered/10/a.png", "numbered/2/b.png")
    with pytest.warns(UserWarning, match="--class-order"):
        assert open_data(tmp_path / "numbered", (6, 8)).labels(11).tolist() == [10, 2]
    named = open_data(tmp_path / "named", (6, 8))
    assert named.labels(2).tolist() == [0, 1]
    with pytest.raises(NeuroDeployError, match=r"2 classes .* 3 outputs"):
        named.labels(3)
    (tmp_path / "classes.txt").write_text("Dog\r\nbird\r\nCat\r\n")
    assert named.labels(3, classes=tmp_path / "classes.txt").tolist() == [2, 0]


@pytest.mark.parametrize(
    "table",
    [
        b"file,label\nb 2.png,0\na.png,2\n",
        b"a.png 2\nb 2.png 0\n",
        b"2\n0\n",
        b"2.000000e+00\n0.000000e+00\n",
        b"My labels\r\n\r\nClass;File Name;note\r\n2.0;A.PNG;x\r\n;;\r\n0;b 2.png;\r\n",
        b'id,label\n"a", 2\n"b 2", 0',
        "\ufeffpath\tlabel\nC:\\d\\a.png\t2\nC:\\d\\b 2.png\t0\n".encode("utf-16-le"),
    ],
)
def test_label_files_as_people_save_them(tmp_path, table):
    write(tmp_path, "a.png", "b 2.png")
    (tmp_path / "labels.csv").write_bytes(table)
    assert open_data(tmp_path, (6, 8)).labels(3).tolist() == [2, 0]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("a.png,1\n", "no label for b.png"),
        ("a.png;1.000\nb.png;2", "ambiguous"),
        ("a.png,1\nb.png,n/a", "'n/a' is neither"),
        ("a.png,1\na.png,2\nb.png,0", "1 and 2 for a.png"),
    ],
)
def test_missing_and_conflicting_labels_are_named(tmp_path, table, message):
    write(tmp_path, "a.png", "b.png")
    (tmp_path / "labels.csv").write_text(table)
    with pytest.raises(NeuroDeployError, match=message):
        open_data(tmp_path, (6, 8)).labels(3)


@pytest.mark.parametrize(
    "table",
    [
        "file,label\n0.png,sea lion\n1.png,Sea\xa0 Lion\n2.png,red fox\n3.png,RED FOX\n",
        "sea lion\nsea lion\nred fox\nRed fox\n",
    ],
)
def test_names_that_differ_in_case_or_spaces_are_one_class(tmp_path, table):
    write(tmp_path, *(f"{number}.png" for number in range(4)))
    (tmp_path / "labels.csv").write_text(table, "utf-8-sig")
    (tmp_path / "classes.txt").write_text("Sea\xa0lion\nowl\nRed fox\n", "utf-8-sig")
    folder = open_data(tmp_path, (6, 8))
    assert folder.stated_labels().tolist() == ["sea lion"] * 2 + ["red fox"] * 2
    assert folder.labels(2).tolist() == [1, 1, 0, 0]
    assert folder.labels(3, classes=tmp_path / "classes.txt").tolist() == [0, 0, 2, 2]


def test_small_and_capital_letters_are_two_classes(tmp_path):
    write(tmp_path, "0.png", "1.png")
    (tmp_path / "labels.txt").write_text("a\nA\n")
    folder = open_data(tmp_path, (6, 8))
    assert folder.labels(2).tolist() == [1, 0]
    assert folder.labels(2, classes=tmp_path / "labels.txt").tolist() == [0, 1]
    with pytest.raises(NeuroDeployError, match=r"none\.txt cannot be read"):
        folder.labels(2, classes=tmp_path / "none.txt")


def test_links_are_followed_but_not_in_circles(tmp_path):
    write(tmp_path, "data/a/1.png", "other/2.png")
    (tmp_path / "data/b").symlink_to(tmp_path / "other")
    (tmp_path / "other/back").symlink_to(tmp_path / "data")
    assert open_data(tmp_path / "data", (6, 8)).names == ["a/1.png", "b/2.png"]


def test_empty_folders_and_damaged_images_are_named(tmp_path):
    with pytest.raises(NeuroDeployError, match="holds no images"):
        open_data(tmp_path, (6, 8))
    write(tmp_path, "a.png")
    (tmp_path / "b.png").write_bytes((tmp_path / "a.png").read_bytes()[:60])
    with pytest.raises(NeuroDeployError, match=r"b\.png cannot be read"):
        list(open_data(tmp_path, (6, 8)))
