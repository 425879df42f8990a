import json

import numpy as np
import pytest
from sklearn import metrics

from neurodeploy.stdp.metrics import Scores, class_figures


def test_the_papers_table_of_intervals():
    """Table 7 of Garain et al. 2021, from its counts."""
    confusion = np.array([[87, 8], [51, 59]])
    published = {
        "sensitivity": (0.9158, 0.8408, 0.9629),
        "specificity": (0.5364, 0.4388, 0.6320),
        "positive_likelihood_ratio": (1.98, 1.60, 2.44),
        "negative_likelihood_ratio": (0.16, 0.08, 0.31),
        "positive_predictive_value": (0.6304, 0.5803, 0.6779),
        "negative_predictive_value": (0.8806, 0.7879, 0.9361),
    }
    figures = class_figures(confusion, 0)
    for name, expected in published.items():
        digits = 2 if "ratio" in name else 4
        assert tuple(round(each, digits) for each in figures[name].cells()) == expected
    scores = Scores.of(confusion, ["COVID", "other"])
    assert scores.accuracy_interval == pytest.approx((0.6450, 0.7731), abs=5e-5)


@pytest.mark.parametrize("classes", [2, 5])
def test_figures_are_scikit_learns(classes):
    rng = np.random.default_rng(classes)
    truth = rng.integers(classes, size=200)
    called = np.where(rng.random(200) < 0.6, truth, rng.integers(classes, size=200))
    scores = Scores.of(metrics.confusion_matrix(truth, called), list("abcde"[:classes]))
    assert scores.accuracy == pytest.approx(metrics.accuracy_score(truth, called))
    assert scores.f1 == pytest.approx(metrics.f1_score(truth, called, average="macro"))
    assert scores.f1_interval[0] < scores.f1 < scores.f1_interval[1] < scores.f1 + 0.1
    own, pair = scores.by_class["b"], (truth == 1, called == 1)
    assert own["f1"].value == pytest.approx(metrics.f1_score(*pair))
    ratios = own["positive_likelihood_ratio"].value, own["negative_likelihood_ratio"].value
    assert ratios == pytest.approx(metrics.class_likelihood_ratios(*pair))


@pytest.mark.parametrize("confusion", [[[9, 0], [0, 7]], [[9, 0], [7, 0]], [[5, 0], [0, 0]]])
def test_empty_cells_give_strict_json_and_honest_intervals(confusion):
    scores = Scores.of(np.array(confusion), ["a", "b"])
    assert scores.f1_interval[0] < scores.f1 <= scores.f1_interval[1]
    report = json.loads(scores.render("json"), parse_constant=pytest.fail)
    assert report["by_class"]["a"]["sensitivity"]["value"] == 1
    assert "nan" not in scores.render()
