"""What to do about the operators that users most often find unsupported."""

import re

from .builder import Inexpressible

IN_TRAINING_MODE = "was exported in training mode; export the model again in eval mode"
IS_RANDOM = "it is random, so leave it out at inference"

_ADVICE = {
    "attention|(skip|embed)layernorm": "export the model without fusing it for one runtime",
    "lrn": "train with BatchNorm in its place",
    "packed|packpadded": "pass the recurrent layer the plain tensor",
    "argm(ax|in)|topk|sort|nms|nonmax": "return the scores, and choose among them afterwards",
    "stft|fft|dft|embeddingbag": "compute it beforehand, and make its result the model's input",
    "quanti[sz]e|qlinear": "convert the floating-point model that this one was made from",
    "^rand|^normal|uniform|bernoulli|multinomial": IS_RANDOM,
    "trunc": "use floor or round in its place",
}


def unknown_operator(kind: str) -> Inexpressible:
    """`kind` is torch's name for the operator, or ONNX's."""
    plain = kind.lower().replace("_", "")
    fitting = (advice for names, advice in _ADVICE.items() if re.search(names, plain))
    advice = next(fitting, "replace it, or move it out of the model")
    return Inexpressible(f"the operator {kind} is not supported; {advice}")
