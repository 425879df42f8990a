"""One line of a verdict."""

from typing import Literal, NamedTuple

Status = Literal["good", "doubtful", "bad", "neutral"]

GOOD, DOUBTFUL = 0.99, 0.95
"""The shares of the ANN's accuracy, or of its answers, from which a result counts as such."""


class Check(NamedTuple):
    title: str
    result: str
    detail: str
    status: Status = "neutral"


def grade(share: float) -> Status:
    return "good" if share >= GOOD else "doubtful" if share >= DOUBTFUL else "bad"
