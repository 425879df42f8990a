"""The random forest: scikit-learn grows it, and plain arrays store it."""

from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from neurodeploy.data.arrays import StoredArray, array_names
from neurodeploy_sim.core.errors import NeuroDeployError

from .presets import Preset, preset_named

PAPER_SEED = 32


def forest_for(preset: str | Preset = "paper") -> RandomForestClassifier:
    """The unfitted classifier that goes with a preset."""
    chosen = preset_named(preset)
    return RandomForestClassifier(
        chosen.forest_trees, max_depth=chosen.forest_depth, random_state=PAPER_SEED
    )


@dataclass(frozen=True, eq=False)
class Forest:
    """The nodes of all trees in one list.

    A sample goes to a node's second child if its `feature` is above `threshold`. A leaf is its own
    child, and `shares` has its probability for each of `classes`.
    """

    classes: np.ndarray
    roots: np.ndarray
    children: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    shares: np.ndarray

    @classmethod
    def of(cls, fitted: RandomForestClassifier) -> "Forest":
        trees = [each.tree_ for each in fitted.estimators_]
        sizes = [tree.node_count for tree in trees]
        roots = np.cumsum([0, *sizes[:-1]])
        local = np.concatenate([np.c_[tree.children_left, tree.children_right] for tree in trees])
        own = np.arange(len(local))[:, None]
        return cls(
            fitted.classes_.astype(str),
            roots,
            np.where(local < 0, own, local + np.repeat(roots, sizes)[:, None]),
            np.concatenate([tree.feature.clip(0) for tree in trees]),
            np.concatenate([tree.threshold for tree in trees]),
            np.concatenate([tree.value[:, 0] for tree in trees]),
        )

    def probabilities(self, features: np.ndarray) -> np.ndarray:
        """What scikit-learn's `predict_proba` gives."""
        total, samples = np.zeros((len(features), len(self.classes))), np.arange(len(features))
        for root in self.roots:
            nodes = np.full(len(features), root)
            while (self.children[nodes, 0] != nodes).any():
                above = features[samples, self.feature[nodes]] > self.threshold[nodes]
                nodes = self.children[nodes, above.astype(np.intp)]
            total += self.shares[nodes]
        return total / len(self.roots)

    def save(self, path: Path) -> None:
        np.savez_compressed(path, **vars(self))

    @classmethod
    def load(cls, path: Path, features: int) -> "Forest":
        """Read a forest that takes `features` values a sample."""
        names = [each.name for each in fields(cls)]
        if missing := sorted(set(names) - set(array_names(path))):
            raise NeuroDeployError(f"{path} is no forest: it lacks the arrays {missing}.")
        forest = cls(*(StoredArray(path, name).read() for name in names))
        if problem := forest._problem(features):
            raise NeuroDeployError(f"{path} is damaged, or from another run: {problem}.")
        return forest

    def _problem(self, features: int) -> str | None:
        nodes, classes, trees = len(self.children), len(self.classes), len(self.roots)
        expected = {
            "classes": ("U", (classes,)),
            "roots": ("i", (trees,)),
            "children": ("i", (nodes, 2)),
            "feature": ("i", (nodes,)),
            "threshold": ("f", (nodes,)),
            "shares": ("f", (nodes, classes)),
        }
        for name, array in vars(self).items():
            if (array.dtype.kind, array.shape) != expected[name]:
                return f"'{name}' holds {array.dtype} of shape {array.shape}"
        # Children come after their parent, so every path ends.
        own = np.arange(nodes)[:, None]
        leaves = (self.children == own).all(axis=1)
        forks = ((own < self.children) & (self.children < nodes)).all(axis=1)
        if not (leaves | forks).all() or not 0 <= self.roots.min() <= self.roots.max() < nodes:
            return "its nodes do not form trees"
        if not 0 <= self.feature.min() <= self.feature.max() < features:
            return f"it reads features beyond the network's {features}"
        shares = self.shares.min() >= 0 and np.allclose(self.shares.sum(axis=1), 1)
        if not (shares and np.isfinite(self.threshold).all()):
            return "a threshold or a probability is impossible"
        return None
