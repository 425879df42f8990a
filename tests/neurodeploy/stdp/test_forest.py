from dataclasses import replace

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier

from neurodeploy import NeuroDeployError
from neurodeploy.stdp.forest import Forest

FEATURES = np.random.default_rng(0).integers(0, 9, (300, 7)).astype(np.float32) / 7
LABELS = np.array(["a", "b", "c"])[(FEATURES[:, :3] + FEATURES[:, 3:6]).argmax(axis=1)]
FITTED = RandomForestClassifier(12, random_state=0).fit(FEATURES[:200], LABELS[:200])


def test_a_stored_forest_answers_as_scikit_learn_does(tmp_path):
    Forest.of(FITTED).save(tmp_path / "forest.npz")
    forest = Forest.load(tmp_path / "forest.npz", 7)
    np.testing.assert_array_equal(forest.probabilities(FEATURES), FITTED.predict_proba(FEATURES))
    assert forest.classes.tolist() == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("children", np.zeros_like, "do not form trees"),
        ("children", lambda a: a + 10**6, "do not form trees"),
        ("roots", lambda a: a - 1, "do not form trees"),
        ("feature", lambda a: a + 1, "beyond the network's 7"),
        ("feature", lambda a: a / 2, "'feature' holds float64"),
        ("threshold", lambda a: a[1:], "'threshold' holds"),
        ("shares", lambda a: a * np.nan, "impossible"),
        ("classes", lambda a: a.astype(object), "holds object"),
    ],
)
def test_damage_is_refused(tmp_path, name, damage, message):
    forest = Forest.of(FITTED)
    replace(forest, **{name: damage(getattr(forest, name))}).save(tmp_path / "forest.npz")
    with pytest.raises(NeuroDeployError, match=message):
        Forest.load(tmp_path / "forest.npz", 7)


def test_a_missing_array_is_refused(tmp_path):
    np.savez(tmp_path / "forest.npz", classes=np.array(["a"]))
    with pytest.raises(NeuroDeployError, match="roots"):
        Forest.load(tmp_path / "forest.npz", 7)
