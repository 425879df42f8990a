"""Trains lesion detectors on a folder of images, and scores them. For research only."""

from neurodeploy.runs import Recipe

from .detector import Detector, open_run
from .prediction import predict
from .scoring import evaluate
from .trainer import cross_validate, train

__all__ = ["Detector", "Recipe", "cross_validate", "evaluate", "open_run", "predict", "train"]
