"""Object detection: boxes from a detector's outputs, annotations, mAP and drawings."""

from neurodeploy.tasks.detection.scoring import Evaluation

from .evaluation import evaluate
from .prediction import predict

__all__ = ["Evaluation", "evaluate", "predict"]
