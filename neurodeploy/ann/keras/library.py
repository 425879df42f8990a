"""Keras itself, which makes and runs the layers that a file describes.

Keras's own loader would import what the file names, and run the code of a Lambda. Here only the
classes in our table are made, from settings that are plain numbers and words.
"""

import os
import re
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
from torch.utils._pytree import tree_leaves

from ..advice import unknown_operator
from ..builder import Inexpressible
from ..model import first_line
from .operators import ACTIVATIONS, AT_TRAINING_ONLY, FUNCTIONS, LAYERS
from .storage import Spec
from .wiring import Call, plain

# Keras would take TensorFlow. A back end that the user has chosen or loaded serves too.
with patch.dict(os.environ, KERAS_BACKEND=os.environ.get("KERAS_BACKEND") or "torch"):
    import keras

_WITHOUT_EFFECT = re.compile(
    r".*_(initializer|regularizer|constraint)|batch_(input_)?shape|input_(shape|dim)|lora_.*"
    r"|renorm.*|synchronized|fused|dtype|name|trainable|autocast"
)
_OUR_MODULES = ("keras", "tf_keras", "tensorflow")
_OWN_CODE = "which is never run; build it from Keras's own layers, or convert the model to .tflite"


def function_of(call: Call) -> str | None:
    """The name in `keras.ops`, if the call is arithmetic on tensors and not a layer."""
    kind, config = call.spec["class_name"], call.spec["config"]
    if kind in ("TFOpLambda", "SlicingOpLambda"):
        kind = config["function"].rpartition(".")[2]
    elif kind in LAYERS and len(call.args) == 1 and ".ops." not in (call.spec.get("module") or ""):
        return None
    wanted = kind.replace("_", "").lower()
    return next((names.split()[0] for names in FUNCTIONS if wanted in names.split()), None)


def make_layer(spec: Spec, is_old: bool) -> Any:
    kind = spec["class_name"]
    if kind == "Lambda":
        raise Inexpressible(f"a Lambda layer holds code, {_OWN_CODE}")
    module = (spec.get("module") or "keras").partition(".")[0]
    is_known = kind in LAYERS or kind in dir(keras.layers) or ".ops." in (spec.get("module") or "")
    if kind in ("TFOpLambda", "SlicingOpLambda"):
        raise unknown_operator(spec["config"]["function"])
    if module not in _OUR_MODULES or not (is_known or kind in AT_TRAINING_ONLY):
        raise Inexpressible(f"the custom layer {kind} is the model's own code, {_OWN_CODE}")
    if kind in AT_TRAINING_ONLY:
        return keras.layers.Identity(dtype="float32")
    if kind not in LAYERS:
        raise unknown_operator(kind)
    if "Quantized" in str(spec["config"].get("dtype")) or spec["config"].get("quantization_config"):
        raise Inexpressible("Keras has quantised it; save it before that, or convert to .tflite")
    settings = {
        key: _setting(key, value, is_old)
        for key, value in spec["config"].items()
        if not _WITHOUT_EFFECT.fullmatch(key) and (key, value) != ("quantization_config", None)
    }
    if kind == "Embedding":  # Here it is the table's length, and no shape of the input.
        settings["input_dim"] = spec["config"].get("input_dim")
        settings.pop("input_length", None)
    try:
        return getattr(keras.layers, kind)(**_upgraded(kind, settings), dtype="float32")
    except (TypeError, ValueError) as error:
        raise Inexpressible(f"Keras refuses its settings: {first_line(error)}") from error


def _setting(key: str, value: Any, is_old: bool) -> Any:
    is_described = isinstance(value, dict) and isinstance(value.get("config"), dict)
    if key == "layer":
        return make_layer(value, is_old)
    if key.endswith("activation"):
        return make_layer(value, is_old) if is_described else _activation(value, is_old)
    value = plain(value)
    if any(isinstance(each, dict) for each in tree_leaves(value, lambda x: isinstance(x, dict))):
        raise Inexpressible(f"its setting '{key}' is an object, which is never loaded")
    return value


def _activation(value: Any, is_old: bool) -> Any:
    if isinstance(value, dict) and str(value.get("module")).startswith(_OUR_MODULES):
        value = value["config"]
    name = value or "linear"
    if not isinstance(name, str) or name not in ACTIVATIONS:
        name = name.get("config") if isinstance(name, dict) else name
        raise Inexpressible(f"the activation '{name}' is not supported, and code is never run")
    return old_hard_sigmoid if is_old and name == "hard_sigmoid" else name


def old_hard_sigmoid(x: Any) -> Any:
    """Keras 3 has another slope under the same name."""
    return keras.ops.clip(0.2 * x + 0.5, 0, 1)


def _upgraded(kind: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Keras 2's settings, as Keras 3 takes them."""
    if settings.get("groups") == 1:
        del settings["groups"]
    if kind == "LeakyReLU" and "alpha" in settings:
        settings["negative_slope"] = settings.pop("alpha")
    if kind == "BatchNormalization" and np.size(settings.get("axis", -1)) == 1:
        settings["axis"] = np.ravel(settings.get("axis", -1)).item()
    for key in ("max_value", "negative_slope", "threshold", "alpha"):
        if isinstance(settings.get(key), np.ndarray):
            settings[key] = settings[key].item()
    return settings


def build(layer: Any, spec: Spec, *inputs: Any) -> None:
    """Give a layer the file's weights. `inputs` are placeholders, so nothing is computed."""
    arrays = [array for _, array in spec["weights"]]
    found = [each.shape for each in arrays]

    def add_weight(add: Any, *args: Any, **settings: Any) -> Any:
        """A damaged file could ask for any amount of memory."""
        if (shape := tuple(settings["shape"])) not in found:
            raise Inexpressible(f"it needs weights of shape {shape}, and the file has {found}")
        return add(*args, **settings | {"initializer": "zeros"})

    for part in layer._flatten_layers():
        part.add_weight = partial(add_weight, part.add_weight)
    layer(*inputs)
    if (wanted := [tuple(each.shape) for each in layer.weights]) != found:
        raise Inexpressible(f"it needs weights of the shapes {wanted}, and the file has {found}")
    for variable, array in zip(layer.weights, arrays, strict=True):
        variable.assign(array)
    if hasattr(layer, "finalize_state"):
        layer.finalize_state()


def placeholder(shape: tuple[int, ...]) -> Any:
    return keras.KerasTensor(shape)


def run_function(name: str, *args: Any, **settings: Any) -> Any:
    return getattr(keras.ops, name)(*args, **settings)


to_tensor, to_array = keras.ops.convert_to_tensor, keras.ops.convert_to_numpy
