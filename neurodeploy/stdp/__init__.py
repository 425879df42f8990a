"""Image classifiers whose spiking layers learn by STDP, without labels. For research only."""

from .classifier import Classifier, evaluate, load, predict
from .features import StdpFeatures, encode
from .forest import forest_for
from .presets import PRESETS, Coding, Preset, Stage
from .training import train

__all__ = [
    "PRESETS",
    "Classifier",
    "Coding",
    "Preset",
    "Stage",
    "StdpFeatures",
    "encode",
    "evaluate",
    "forest_for",
    "load",
    "predict",
    "train",
]
