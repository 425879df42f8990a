import numpy as np
import pytest

from neurodeploy.results.names import LENGTH, short_names
from neurodeploy.results.tables import Column, Table

KERAS = [
    f"StatefulPartitionedCall/model/block_{n}_{part}/Relu6;model/block_{n}_{part}_BN/FusedBatchNormV3"
    for n in range(13)
    for part in ("expand", "depthwise")
]


def test_what_tells_layers_apart_is_left():
    labels = short_names([*KERAS, "conv1"])
    assert labels["conv1"] == "conv1"
    assert "block_12_expand" in labels[KERAS[-2]] and "Stateful" not in labels[KERAS[-2]]


@pytest.mark.parametrize("seed", range(30))
def test_labels_are_short_and_distinct(seed):
    random = np.random.default_rng(seed)
    words = ["/", ".", "_", ";", "1", "22", "conv", "Relu", "é", "…", "x" * 45]
    names = {"".join(random.choice(words, random.integers(1, 25))) for _ in range(30)}
    labels = short_names(names)
    assert len(set(labels.values())) == len(names)
    assert all(0 < len(label) <= LENGTH for label in labels.values())
    assert all(labels[name] == name for name in names if len(name) <= LENGTH)


def test_people_read_labels_and_programs_read_names():
    table = Table("Layers", [Column("Layer")], [[name] for name in KERAS])
    assert not any(KERAS[0] in table.render(form) for form in ("text", "markdown"))
    assert all(KERAS[0] in table.render(form) for form in ("csv", "json"))
