"""What a model's outputs mean. Each task gives a score, a loss and an augmentation."""

from typing import Literal

LayoutName = Literal["yolox", "yolov5", "yolov8", "ssd", "boxes"]
"""The ways in which a detector lays its outputs out."""
TaskName = Literal["auto", "classification", "regression", LayoutName]
