"""Object detection: boxes from a detector's outputs, annotations, mAP and drawings."""

from .evaluation import Evaluation, evaluate
from .prediction import predict

__all__ = ["Evaluation", "evaluate", "predict"]
