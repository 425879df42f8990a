"""Trains lesion detectors on a folder of images, and scores them. For research only."""

from .detector import Detector, open_run
from .recipe import Recipe
from .scoring import evaluate
from .train import train

__all__ = ["Detector", "Recipe", "evaluate", "open_run", "train"]
