import numpy as np
import pytest
from PIL import Image

from neurodeploy import NeuroDeployError, open_data
from neurodeploy.data.labels import AmbiguousLabels, labels_by_file
from neurodeploy.data.text import read_lines

WORDS = ["d é.png", "ü", "猫", "🐈", "señal", "ø,ß", "кот", "a b", "1", "naïve;œ"]
WESTERN = ["fünf", "zwölf", "größe", "café", "bénin", "señal", "cœur", "€5", "eins", "a.png,1"]
DIGITS = [7, 2, 1, 0, 4, 1, 4, 9, 5, 9, 0, 6]


def images(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2)).save(folder / name)
    return open_data(folder, (2, 2))


@pytest.fixture
def numbered(tmp_path):
    """Images 0.png to 11.png, and the digit of each as the folder yields them."""
    folder = images(tmp_path / "images", *(f"{number}.png" for number in range(12)))
    return folder, [DIGITS[int(name[:-4])] for name in folder.names]


@pytest.fixture
def array(tmp_path):
    np.save(tmp_path / "x.npy", np.ones((12, 3)))
    return open_data(tmp_path / "x.npy", (3,))


@pytest.fixture
def table(tmp_path):
    def write(header, row, order=range(12)):
        rows = [row.format(n=n, digit=DIGITS[n], fold=n % 3, back=11 - n) for n in order]
        (tmp_path / "t.csv").write_text("\n".join([header, *rows]))
        return tmp_path / "t.csv"

    return write


@pytest.mark.parametrize(
    ("encoding", "words"), [("utf-8", WORDS), ("utf-16", WORDS), ("cp1252", WESTERN)]
)
def test_short_text_is_never_taken_for_another_encoding(tmp_path, encoding, words):
    rng = np.random.default_rng(0)
    for count in rng.integers(1, 5, 100):
        lines = list(map(str, rng.choice(words, count)))
        (tmp_path / "names.txt").write_text("\n".join(lines), encoding)
        assert read_lines(tmp_path / "names.txt") == lines


def test_an_accent_late_in_a_long_file_is_read_and_an_image_is_not(tmp_path):
    (tmp_path / "names.txt").write_text("eins\n" * 50_000 + "fünf", "cp1252")
    assert read_lines(tmp_path / "names.txt")[-1] == "fünf"
    with pytest.raises(NeuroDeployError, match="not a text file"):
        read_lines(images(tmp_path, "a.png").paths[0])


@pytest.mark.parametrize(
    ("header", "row", "column", "listed"),
    [
        ("file,fold,digit", "{n}.png,{fold},{digit}", "digit", "'file', 'fold', 'digit'"),
        ("file view Digit", "{n}.png CC {digit}", "digit", "'view', 'Digit'"),
        ("# file,fold,digit", "{n}.png,{fold},{digit}", "digit", "'fold', 'digit'"),
        ("Datei;Teil;Ziffer", "{n}.png;{fold};{digit}", "Ziffer", "'Teil', 'Ziffer'"),
        ("file,x,y,digit", "{n}.png,3,{fold},{digit}", "digit", "'x', 'y', 'digit'"),
        ("file,category,target", "{n}.png,{fold},{digit}", "target", "'category', 'target'"),
        ("file,0,1,2", "{n}.png,{digit},0,1", "0", "'0', '1', '2'"),
        ("", "{n}.png,{fold},{digit}", 3, r"2 \('0', ...\), 3 \('7'"),
    ],
)
def test_one_of_several_columns_must_be_named(numbered, array, table, header, row, column, listed):
    for data, wanted in (numbered, (array, DIGITS)):
        with pytest.raises(AmbiguousLabels, match=f"{listed}.*--label-column"):
            data.labels(10, table(header, row))
        assert data.labels(10, table(header, row), column=column).tolist() == wanted
        with pytest.raises(NeuroDeployError, match="no column 'kind'"):
            data.labels(10, table(header, row), column="kind")


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("file,digit", "{n}.png,{digit}"),
        ("", "{digit},{n}.png"),
        (",file,digit", "{back},{n}.png,{digit}"),
        ("id,scan,label", "{back},{n}.png,{digit}"),
        ("file,category,label", "{n}.png,{fold},{digit}"),
        ("Digits,2024\nid,digit", "{n},{digit}"),
    ],
)
def test_columns_beyond_doubt_need_no_option(numbered, table, header, row):
    folder, wanted = numbered
    assert folder.labels(10, table(header, row)).tolist() == wanted


def test_a_column_is_not_taken_for_what_its_heading_denies(numbered, table):
    folder, _ = numbered
    with pytest.raises(AmbiguousLabels, match="holds the label: 'file', 'fold'"):
        folder.labels(10, table("file,fold", "{n}.png,{fold}"))
    with pytest.raises(AmbiguousLabels, match="holds the patient"):
        labels_by_file(table("file,label", "{n}.png,{digit}"), folder.names, ["patient"])


@pytest.mark.parametrize(
    ("header", "row", "cause"),
    [
        ("id", "{n}", "only lists samples"),
        ("", "{n}.png", "only lists samples"),
        ("id,label,fold", "{n},,{fold}", "no label for|0 labels"),
    ],
)
def test_no_other_column_stands_in_for_missing_labels(numbered, array, table, header, row, cause):
    for data in (numbered[0], array):
        with pytest.raises(NeuroDeployError, match=cause):
            data.labels(12, table(header, row))


def test_a_class_may_be_called_as_a_heading_is(tmp_path, array):
    names = ["target", "other", "other"] * 4
    (tmp_path / "t.txt").write_text("\n".join(names))
    assert array.stated_labels(tmp_path / "t.txt").tolist() == names


def test_a_row_serves_one_image_and_fits_its_header(tmp_path):
    folder = images(tmp_path, "a/1.png", "b/1.png")
    (tmp_path / "labels.csv").write_text("file,label\na/1.png,1")
    with pytest.raises(NeuroDeployError, match=r"both for a/1\.png and for b/1\.png"):
        folder.labels(2)
    (tmp_path / "labels.csv").write_text("file,label\na/1.png,lion\nb/1.png,lion, sea")
    with pytest.raises(NeuroDeployError, match="more cells than the header"):
        folder.labels(2)


def test_a_plain_list_beside_numbered_images_needs_its_order(numbered, table, tmp_path):
    folder, wanted = numbered
    np.save(tmp_path / "y.npy", DIGITS)
    for header, row in (("", "{digit}"), (",label", "{n},{digit}"), (None, None)):
        file = table(header, row) if row else tmp_path / "y.npy"
        with pytest.raises(AmbiguousLabels, match=r"entry 3 .* 2\.png or of 10\.png.*--label-ord"):
            folder.labels(10, file)
        assert folder.labels(10, file, order="numeric").tolist() == wanted
        assert folder.labels(10, file, order="text").tolist() == DIGITS
    padded = images(tmp_path / "padded", *(f"{number:02}.png" for number in range(12)))
    assert padded.labels(10, table("", "{digit}")).tolist() == DIGITS


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("id,label", "{n},{digit}"),
        (",digit", "{n},{digit}"),
        ("label,Nr", "{digit},{n}"),
        ("", "img{n}.png {digit}"),
    ],
)
def test_an_arrays_table_that_is_out_of_order_needs_its_order(array, table, header, row):
    assert array.labels(10, table(header, row)).tolist() == DIGITS
    by_label = table(header, row, np.argsort(DIGITS))
    with pytest.raises(AmbiguousLabels, match=r"not in order.*--label-order"):
        array.labels(10, by_label)
    assert array.labels(10, by_label, order="numeric").tolist() == DIGITS
    assert array.labels(10, by_label, order="rows").tolist() == sorted(DIGITS)


def test_numbered_folders_with_two_orders_need_one_stated(tmp_path):
    folder = images(tmp_path, *(f"{number}/a.png" for number in range(12)))
    numbers = [int(name.partition("/")[0]) for name in folder.names]
    with pytest.raises(AmbiguousLabels, match=r"--class-order text .* torchvision"):
        folder.labels(12)
    assert folder.labels(12, class_order="text").tolist() == list(range(12))
    assert folder.labels(12, class_order="numeric").tolist() == numbers
    assert folder.labels(12, classes=list(map(str, numbers))).tolist() == list(range(12))
    with pytest.warns(UserWarning, match="--class-order text"):
        assert folder.labels(13).tolist() == numbers
    assert folder.labels(13, class_order="text").tolist() == [0, 1, 2, 3, *range(5, 13)]
    with pytest.raises(NeuroDeployError, match="class_order must be"):
        folder.labels(12, class_order="torchvision")


@pytest.mark.parametrize("form", ["{:02}", "class{:02}"])
def test_folders_with_one_order_count_from_zero(tmp_path, form):
    folder = images(tmp_path, *(f"{form.format(number)}/a.png" for number in range(1, 13)))
    assert folder.labels(12).tolist() == list(range(12))


@pytest.mark.parametrize("count", [0, 9, 11])
def test_the_classes_must_be_as_many_as_the_outputs(tmp_path, numbered, array, table, count):
    (tmp_path / "classes.txt").write_text("\n".join("abcdefghijk"[:count]))
    for data, file in ((numbered[0], table("", "{n}.png,{digit}")), (array, None)):
        with pytest.raises(NeuroDeployError, match=f"lists {count} names, but the model has 10"):
            data.labels(10, file, tmp_path / "classes.txt")


def test_a_label_must_be_listed_once(tmp_path):
    folder = images(tmp_path, "0/a.png", "1/a.png")
    with pytest.raises(NeuroDeployError, match="'0' is not listed"):
        folder.labels(2, classes=["1", "2"])
    with pytest.raises(NeuroDeployError, match="'1' is listed 2 times"):
        folder.labels(3, classes=["0", "1", "1"])
    assert folder.labels(4, classes=["crane", "crane", "1", "0"]).tolist() == [3, 2]


@pytest.mark.parametrize(
    "names", [("train", "val"), ("Testing", "Training"), ("seg_test", "seg_train", "unlabelled")]
)
def test_splits_are_no_classes(tmp_path, names):
    folder = images(tmp_path, *(f"{name}/{kind}/a.png" for name in names for kind in "xy"))
    with pytest.raises(AmbiguousLabels, match=f"{names[0]} and {names[1]} .* splits"):
        folder.labels(len(names))
    assert folder.labels(len(names), classes=names)[::2].tolist() == list(range(len(names)))


def test_a_train_is_a_class(tmp_path):
    folder = images(tmp_path, "invalid/a.png", "test tube/a.png", "train/a.png")
    assert folder.labels(3).tolist() == [0, 1, 2]


def test_one_of_several_arrays_must_be_named(tmp_path):
    ones = np.ones((2, 3))
    np.savez(tmp_path / "a.npz", x=ones, labels=[0, 1], targets=[1, 0], digit=[1, 1])
    data = open_data(tmp_path / "a.npz", (3,))
    with pytest.raises(AmbiguousLabels, match="'labels', 'targets', 'digit'"):
        data.labels(2)
    assert data.labels(2, column="digit").tolist() == [1, 1]
    np.savez(tmp_path / "b.npz", x=ones, y=ones)
    assert open_data(tmp_path / "b.npz", {"x": (3,), "y": (3,)}).labels(2) is None
    np.savez(tmp_path / "c.npz", images=ones, data=ones)
    with pytest.raises(NeuroDeployError, match="Which are the samples"):
        open_data(tmp_path / "c.npz", (3,))
