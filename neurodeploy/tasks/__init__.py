"""What a model's outputs mean. Each task gives a score, a loss and an augmentation."""

from typing import Literal

TaskName = Literal["auto", "classification", "regression"]
