"""How large a model may be. Readers check each size before they take the memory for it."""

from collections.abc import Sequence
from math import prod

from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.validation import MAX_LAYER_NEURONS

MAX_FILE_BYTES = 1 << 31
MAX_WEIGHTS = 500_000_000
"""In float32 they fit one ONNX message, which is how onnxruntime gets them."""

MAX_INPUT = 1 << 26
MAX_TENSOR = MAX_LAYER_NEURONS
MAX_COMPUTED = 1 << 30

_SMALLER = "Use a smaller input or model, exported with a batch of 1."


class TooLarge(NeuroDeployError):
    """A reader lets this through, where other errors only block one operator."""


def _require(count: int, most: int, subject: str, unit: str, advice: str = _SMALLER) -> None:
    if count > most:
        raise TooLarge(f"{subject} {count:,} {unit}, and the limit is {most:,}. {advice}")


def check_file(name: object, size: int) -> None:
    _require(size, MAX_FILE_BYTES, f"{name} holds", "bytes", "Use a smaller model.")


def check_weights(name: object, count: int) -> None:
    _require(count, MAX_WEIGHTS, f"{name} has", "weights", "Use a smaller model.")


def check_tensor(shape: Sequence[int]) -> None:
    Tally().add("The model", [int(size) for size in shape])


def check_inputs(shapes: Sequence[Sequence[int]], batch_size: int | None = None) -> None:
    """`batch_size` counts where a file fixes it, because the model then runs no fewer samples."""
    for shape in ((batch_size or 1, *each) for each in shapes):
        if min(shape) < 1:
            raise NeuroDeployError(f"An input of shape {shape} holds no values.")
        _require(prod(shape), MAX_INPUT, f"An input of shape {shape} has", "values")


class Tally:
    """Counts the tensors that a model is about to compute from `samples` samples."""

    def __init__(self, samples: int = 1) -> None:
        self.samples, self.values = samples, 0

    def add(self, maker: str, shape: Sequence[int], is_new: bool = True) -> None:
        """A view or a write in place is not new, so it adds nothing to the total."""
        size = prod(shape)
        _require(size, MAX_TENSOR, f"{maker} makes a tensor of shape {tuple(shape)}:", "values")
        self.values += size * is_new
        each = self.values // self.samples
        _require(each, MAX_COMPUTED, f"Up to {maker}, the model computes", "values a sample")
