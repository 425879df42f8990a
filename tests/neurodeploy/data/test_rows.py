import numpy as np
import pytest

import neurodeploy as nd

ROWS = [[1.5, 200], [-2, 3e3], [0, 7]]


def opened(tmp_path, text, name="table.csv", **options):
    (tmp_path / name).write_text(text)
    return nd.open_data(tmp_path / name, (2,), **options)


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("1.5,200\n-2,3e3\n0,7\n", None),
        ("a,b,kind\n1.5,200,dog\n-2,3e3,cat\n0,7,dog\n", [1, 0, 1]),
        (",y,a,b\n62,1,1.5,200\n7,1,-2,3e3\n30,0,0,7\n", [1, 1, 0]),
        ("name;a;b;Label\nx;1,5;200;0\nz;-2;3000;1\nw;0;7;0\n", [0, 1, 0]),
        ("dog\t1.5\t200\ncat\t-2\t3e3\ncat\t0\t7\n", [1, 0, 0]),
    ],
)
def test_each_row_is_a_sample_and_may_hold_its_label(text, labels, tmp_path):
    data = opened(tmp_path, text)
    np.testing.assert_array_equal(np.concatenate(list(data)), np.float32(ROWS), strict=True)
    found = data.labels(2)
    assert (found if found is None else found.tolist()) == labels


def test_a_limit_takes_rows_and_labels_alike(tmp_path):
    text = "a,b,label\n" + "".join(f"{n},0,{n}\n" for n in range(30))
    data = opened(tmp_path, text, "table.tsv", limit=5)
    assert data.head[0][:, 0].tolist() == data.labels(30).tolist() != [0, 1, 2, 3, 4]


def test_one_of_several_columns_of_text_can_be_named(tmp_path):
    data = opened(tmp_path, "a,b,kind,sex\n1,2,dog,m\n3,4,cat,m\n5,6,cat,f\n")
    with pytest.raises(nd.NeuroDeployError, match="Which column"):
        data.labels(2)
    assert data.labels(2, column="sex").tolist() == [1, 1, 0]


def test_many_numbers_for_one_output_are_targets(tmp_path):
    labels = opened(tmp_path, "a,b,target\n1,2,151\n3,4,32.1\n5,6,0\n").labels(1)
    assert labels.tolist() == [151, 32.1, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,outcome\n1,2,0\n3,4,1\n", "takes 2 values.* 3 columns of numbers: 'a', 'b', 'outc"),
        ("a,label\n1,0\n3,1\n", "has 1 columns of numbers"),
        ("a,b,kind\n1,2,dog\n,,cat\n", "Sample 1 of .* has '' in the column 'a'"),
        ("a,b,outcome\n1,2,0\n3,NA,1\n", "Sample 1 of .* has 'NA' in the column 'b'"),
        ("a,b\n1,1e999\n", "NaN or infinity"),
        ("a,b,label\n", "has no rows"),
    ],
)
def test_a_table_that_does_not_fit_is_refused(text, message, tmp_path):
    with pytest.raises(nd.NeuroDeployError, match=message):
        list(opened(tmp_path, text))
