import json

import pytest
from PIL import Image

from neurodeploy.data.images import find_images
from neurodeploy.tasks.detection.annotations import find_annotations, images_within
from neurodeploy.tasks.detection.classes import match_classes, model_classes
from neurodeploy_sim.core.errors import NeuroDeployError

CORNERS = pytest.approx((0.1, 0.2, 0.5, 0.8))
VOC = """<annotation verified="yes">
\t<filename>renamed since.jpg</filename>
\t<size><width>100</width><height>50</height><depth>3</depth></size>
\t<object>
\t\t<name>café</name><difficult>0</difficult>
\t\t<part><name>hand</name><bndbox><xmin>1</xmin></bndbox></part>
\t\t<bndbox><xmin>10</xmin><ymin>10</ymin><xmax>50.0</xmax><ymax>40</ymax></bndbox>
\t</object>
</annotation>
"""
YOLO = "1 0.3 0.5 0.4 0.6\n"
COCO = json.dumps(
    {
        "images": [{"id": 9, "file_name": "val\\A.jpg", "width": 100, "height": 50}],
        "categories": [{"id": 7, "name": "café"}, {"id": 2, "name": "dog"}],
        "annotations": [{"image_id": 9, "category_id": 7, "bbox": [10, 10, 40, 30]}],
    }
)


def read(root, image, files, data=".", stated=None):
    for name, content in {image: b"", **files}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    Image.new("RGB", (100, 50)).save(root / image)
    folder = images_within(root / data)
    return find_annotations(folder, find_images(folder), stated and root / stated)


@pytest.mark.parametrize(
    ("image", "files", "options"),
    [
        ("a.jpg", {"a.xml": VOC}, {}),
        ("a.JPG", {"A.XML": VOC.replace("\n", "\r\n").encode("utf-8-sig")}, {}),
        ("a.jpg", {"a.xml": VOC.replace(">100<", ">0<")}, {}),
        ("JPEGImages/a.jpg", {"Annotations/a.xml": VOC, "Segmentation/a.png": b""}, {}),
        ("pictures/a.jpg", {"boxes/a.xml": VOC}, {"data": "pictures", "stated": "boxes"}),
        ("a.jpg", {"a.txt": YOLO, "classes.txt": "dog\r\ncafé\r\n\r\n"}, {}),
        ("a.jpg", {"a.txt": "\n1\t0,3\t0,5\t0,4\t0,6", "obj.names": "dog\ncafé"}, {}),
        ("a.jpg", {"a.txt": YOLO, "Classes.TXT": "dog\ncafé"}, {}),
        ("a.jpg", {"a.txt": YOLO, "DATA.YAML": "Names: [dog, café]"}, {}),
        ("a.jpg", {"a.txt": "1 .1 .2 .5 .3 .2 .8", "classes.txt": "dog\ncafé"}, {}),
        (
            "images/val/a.jpg",
            {"labels/val/a.txt": YOLO, "data.yaml": "names:\n  0: no\n  1: café"},
            {"data": "images/val"},
        ),
        (
            "val/images/a.jpg",
            {"val/labels/a.txt": YOLO, "data.yaml": "names: [dog, café]"},
            {"data": "val"},
        ),
        ("a.jpg", {"_annotations.coco.json": COCO, "a.json": '{"camera": 1}', "b.json": "[]"}, {}),
        ("a.jpg", {"a.json": COCO.replace("caf\\u00e9", " cafe\\u0301")}, {}),
        ("a.jpg", {"x/any.json": COCO.encode("utf-16")}, {"stated": "x/any.json"}),
        (
            "val/a.jpg",
            {f"annotations/{name}.json": "" for name in ("captions_val", "instances_train")}
            | {"annotations/instances_val.json": COCO},
            {"data": "val"},
        ),
    ],
)
def test_layouts_and_spellings(image, files, options, tmp_path):
    annotations = read(tmp_path, image, files, **options)
    ((found,),) = annotations.objects
    assert found.corners == CORNERS and not found.ignored
    numbers, *_ = match_classes([found.label], annotations.classes, ["Café", "cat", "dog"], 3)
    assert numbers == {found.label: 0}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.xml", VOC[:-20], r"a\.xml is not valid VOC XML"),
        ("a.xml", VOC.replace("<ymax>40</ymax>", ""), "lacks 'bndbox/ymax'"),
        ("a.xml", VOC.replace("50.0", "nan"), "nan is no coordinate"),
        ("a.txt", "1 30 25 40 30", "not pixels"),
        ("a.txt", "1 0.9 0.3 0.5 0.4 0.6", "class, centre x"),
        ("a.txt", "dog 0.3 0.5 0.4 0.6", r"a\.txt holds words"),
        ("a.json", COCO.replace("bbox", "box"), "lacks 'bbox'"),
        ("a.json", COCO.replace('"category_id": 7', '"category_id": 3'), "unlisted"),
        ("a.json", COCO.replace("A.jpg", "b.jpg"), "lists none of the images"),
        ("a.json", COCO[:-9], "not valid COCO JSON"),
    ],
)
def test_messages(name, content, message, tmp_path):
    with pytest.raises(NeuroDeployError, match=message):
        read(tmp_path, "a.jpg", {name: content})


@pytest.mark.parametrize("table", ["annotations/instances_{}.json", "{}/_annotations.coco.json"])
def test_each_split_has_a_coco_file_of_its_own(table, tmp_path):
    files = {table.format("train"): COCO.replace('"category_id": 7', '"category_id": 2')}
    files |= {table.format("val"): COCO, "train/a.jpg": b"", "train/unlisted.jpg": b""}
    found = read(tmp_path, "val/a.jpg", files).objects
    assert [each and each[0].label for each in found] == ["dog", None, "café"]


def test_one_entry_never_serves_two_images(tmp_path):
    with pytest.raises(NeuroDeployError, match=r"Several images are called a\.jpg"):
        read(tmp_path, "val/a.jpg", {"boxes.json": COCO, "train/a.jpg": b""})


@pytest.mark.parametrize(
    ("folder", "objects", "ignored"),
    [("voc100", 273, 38), ("coco128_val", 898, 0), ("coco_tiny_val", 382, 5)],
)
def test_the_public_sets_are_read_whole(folder, objects, ignored, data):
    annotations = find_annotations(data / folder, find_images(data / folder), None)
    found = [x for each in annotations.objects for x in each]
    assert (len(found), sum(x.ignored for x in found)) == (objects, ignored)


def test_class_names_are_matched_across_data_sets():
    labels, model = ["tvmonitor", "pottedplant", "unicorn"], ["potted plant", "TV"]
    numbers = {"tvmonitor": 1, "pottedplant": 0}
    assert match_classes(labels, None, model, 2) == (numbers, model, ["unicorn"])
    assert match_classes([1], None, model, 2)[0] == {1: 1}
    assert match_classes(["b", "a"], None, None, 2)[0] == {"a": 0, "b": 1}
    assert match_classes(["a", "A"], None, ["A", "a"], 2)[0] == {"A": 0, "a": 1}


@pytest.mark.parametrize(
    ("labels", "model", "message"),
    [(["a"], None, "--classes"), (["a"], ["b", "c"], "knows none"), ([2], None, "from 0 to 1")],
)
def test_classes_are_never_guessed(labels, model, message):
    with pytest.raises(NeuroDeployError, match=message):
        match_classes(labels, None, model, 2)


def test_names_must_be_as_many_as_the_models_classes(tmp_path):
    (tmp_path / "two.names").write_text("a\nb\n")
    (tmp_path / "three.names").write_text("a\nb\nc\n")
    assert model_classes(None, tmp_path / "net.cfg", 2) == ["a", "b"]
    with pytest.raises(NeuroDeployError, match="3 class names, but the model has 2"):
        model_classes(tmp_path / "three.names", None, 2)


POSE, NAMES = "1 0.3 0.5 0.4 0.6", "names: [dog, café]\n"


@pytest.mark.parametrize(
    ("text", "description"),
    [
        (f"{POSE} 0.2 0.3 2", None),
        (f"{POSE} 0.2 0.3 1 0.4 0.7 1", None),
        (f"{POSE} 0.2 0.3 2.000000 0 0 0", NAMES),
        (f"{POSE} 0.2 0.3 0.4 0.7", NAMES + "kpt_shape: [2, 2]"),
        (f"{POSE} -1 -1 0.4 0.7", "kpt_shape:\n- 2\n- 2"),
        (f"{POSE} 0.2 0.3 0.9", NAMES + "kpt_shape: [1, 3]"),
        (f"{POSE} 0.2 0.7 0.45 0.3 0.2 0.3", None),  # As a polygon, it would cross itself.
        ("1 .3 .5 .4 .6 .5 .8 .1 .8 .2 .2", NAMES),  # The rest are polygons.
        ("1 .3 .5 .4 .6 .5 .8 .1 .8 .2 .2\n1 .1 .2 .5 .3 .2 .8", None),
        ("1 .1 .2 .5 .2 .5 .8 .1 .8", None),
        ("1 .4 .2 .5 .4 .2 .8 .1 .6", None),
    ],
)
def test_a_pose_gives_its_box_and_a_polygon_the_box_around_it(text, description, tmp_path):
    files = {"labels/a.txt": text} | ({"data.yaml": description} if description else {})
    assert read(tmp_path, "images/a.jpg", files).objects[0][0].corners == CORNERS


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.txt": f"{POSE} 0.2 0.7"}, r"polygon, or a box with key points.*kpt_shape: \[1, 2\]"),
        ({"a.txt": f"{POSE} 0.2 0.3 0.9"}, "need a kpt_shape"),
        ({"a.txt": f"{POSE} 0.2 0.3 2", "a.yaml": "kpt_shape: [17, 3]"}, "55 numbers follow"),
        ({"a.txt": f"{POSE} 0.2 0.3 2", "a.yaml": "kpt_shape: many"}, r"kpt_shape of .*a\.yaml"),
        ({"a.txt": YOLO, "a.yaml": NAMES, "b.yml": "names: [café, dog]"}, "different classes"),
        ({"a.txt": YOLO, "classes.txt": ""}, r"classes\.txt is empty"),
        ({"a.txt": YOLO, "a.yaml": "names:\n 0: dog\n 1:"}, "Class 1 has no name"),
        ({"a.json": COCO.replace('"dog"', "null")}, "category 2 has no name"),
        ({"a.txt": YOLO, "a.yaml": NAMES + "nc: 3"}, "2 names, but its nc is 3"),
        ({"a.txt": YOLO, "a.yaml": "names: {1: dog, 2: café}"}, "numbered from 0"),
        ({"a.json": COCO.replace('"id": 2', '"id": 7')}, "two categories have the id 7"),
    ],
)
def test_what_has_two_readings_is_refused(files, message, tmp_path):
    with pytest.raises(NeuroDeployError, match=message):
        read(tmp_path, "a.jpg", files)


def test_classes_that_are_numbers_in_text_count_in_numeric_order(tmp_path):
    table = COCO.replace(": 7", ': "10"').replace(": 2", ': "2"')
    assert read(tmp_path, "a.jpg", {"a.json": table}).classes == ["dog", "café"]
    assert match_classes(map(str, range(12)), None, None, 12)[0]["10"] == 10
