"""Makes a Keras model's layers, and adds each call of one to the graph."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.graph import Graph

from ..builder import MISFITS, Builder, Inexpressible, Shape, Value
from ..limits import Tally, TooLarge
from ..model import Arrays, Runtime, first_line
from ..ops import Unsupported
from . import library
from .operators import AT_TRAINING_ONLY, FUNCTIONS, read_layer
from .storage import Spec, Stored
from .wiring import Call, Wiring, plain

_FUNCTIONS = {names.split()[0]: read for names, read in FUNCTIONS.items()}
_KEYWORDS = {"shape": "newshape", "perm": "axes"}
"""TensorFlow's names for arguments, and Keras's."""


def _function_arguments(call: Call, args: Any, kwargs: Any) -> tuple[list[Any], dict[str, Any]]:
    """Keras 2 has settings and second operands among the keywords; Keras 3 in the description."""
    stated = plain(call.spec["config"]) | kwargs
    ignored = ("name", "trainable", "dtype", "function")
    settings = {_KEYWORDS.get(k, k): x for k, x in stated.items() if k not in ignored}
    args = [*args, *(settings.pop(key) for key in ("y", "key", "slice_spec") if key in settings)]
    if library.function_of(call) == "get_item":
        parts = args[1] if isinstance(args[1], list) else [args[1]]
        key = (slice(x["start"], x["stop"], x["step"]) if isinstance(x, dict) else x for x in parts)
        return [args[0], tuple(key)], settings
    args = [np.float32(x) if _is_numbers(x) else x for x in args]
    return args, {key: value for key, value in settings.items() if value is not None}


def _is_numbers(x: Any) -> bool:
    return isinstance(x, list) and all(isinstance(each, int | float) for each in tree_leaves(x))


class Reader:
    """`layers` has Keras's layer for each description, by its identity: layers may be shared."""

    def __init__(self, wiring: Wiring, is_old: bool) -> None:
        self.wiring, self.is_old = wiring, is_old
        self.builder, self.tally = Builder(), Tally()
        self.layers: dict[int, Any] = {}
        self.unknown: set[str] = set()
        """The tensors behind a blocker, whose shapes are only guesses."""

    def read(self, shapes: list[Shape]) -> Graph:
        inputs = list(map(self.builder.input, self.wiring.inputs, shapes))
        outputs = self.wiring.run(inputs, self._call)
        return self.builder.finish(outputs, [str(place) for place in range(len(outputs))])

    def _call(self, call: Call, args: Any, kwargs: Any) -> Value:
        self.builder.begin(call.name)
        sources = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Value)]
        guessed = any(x.name in self.unknown for x in sources)
        try:
            result = self._translate(call, args, kwargs, guessed)
        except Inexpressible as error:
            result = self.builder.add(Unsupported(str(error)), sources, sources[0].shape)
            guessed = True
        if guessed:
            self.unknown.add(result.name)
        self.tally.add(f"'{call.name}'", result.shape)
        self.builder.end(result)
        return result

    def _translate(self, call: Call, args: Any, kwargs: Any, guessed: bool) -> Value:
        function, is_new = library.function_of(call), id(call.spec) not in self.layers
        if not function and is_new:
            self.layers[id(call.spec)] = library.make_layer(call.spec, self.is_old)
        if kwargs.get("training") and _trains(call):
            raise Inexpressible("it is called with training=True; leave that out, and save again")
        if guessed:  # Only its kind can be judged. It keeps its inputs, so that they stay listed.
            sources = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Value)]
            return self.builder.gather(
                sources, np.cumsum([[0, *(x.size for x in sources)][:-1]], 1)
            )
        try:
            if function:
                args, settings = _function_arguments(call, args, kwargs)
                return _FUNCTIONS[function](*args, **settings)
            layer = self.layers[id(call.spec)]
            if call.spec["class_name"] == "MultiHeadAttention":
                return read_layer(layer, *_attention(layer, call.spec, is_new, args, kwargs))
            if len(args) > 1 or _given([x for key, x in kwargs.items() if key != "training"]):
                raise Inexpressible("it takes a mask, or another argument beside its input")
            if is_new:
                shapes = tree_map_only(Value, lambda x: library.placeholder(x.shape), args[0])
                library.build(layer, call.spec, shapes)
            return read_layer(layer, [array for _, array in call.spec["weights"]], args[0])
        except TooLarge:
            raise
        except (*MISFITS, RuntimeError) as error:
            kind = call.spec["class_name"]
            raise Inexpressible(
                f"this form of {kind} is not supported: {first_line(error)}"
            ) from error


def _attention(layer: Any, spec: Spec, is_new: bool, args: Any, kwargs: Any) -> tuple[Any, Any]:
    """Its weights in Keras's order, which is not the file's, and what its entry takes."""
    named = dict(zip(("query", "value", "key", "attention_mask"), args, strict=False)) | kwargs
    parts = [named.pop(name, None) for name in ("query", "value", "key", "use_causal_mask")]
    if any(each not in (None, False) for each in tree_leaves(named)):
        raise Inexpressible("it takes a mask or returns its scores; only use_causal_mask is read")
    if is_new:
        order = "query", "key", "value", "output"
        spec["weights"].sort(key=lambda x: order.index(re.findall("|".join(order), x[0])[-1]))
        if spec["weights"][0][1].shape[1:] != (layer.num_heads, layer.key_dim) or (
            spec["weights"][-1 - layer.use_bias][1].shape[1] != layer.value_dim
        ):
            raise Inexpressible("its heads are not those of the file's weights")
        library.build(layer, spec, *(x and library.placeholder(x.shape) for x in parts[:3]))
    return [array for _, array in spec["weights"]], parts


def _given(argument: Any) -> bool:
    return any(each is not None for each in tree_leaves(argument))


def _trains(call: Call) -> bool:
    """Whether `training=True` changes what the layer does. A frozen BatchNorm ignores it.

    Keras before 3.16 stores it for every augmentation, as their default. `predict` overrides it.
    """
    if (kind := call.spec["class_name"]) == "BatchNormalization":
        return bool(call.spec["config"].get("trainable", True))
    return kind in AT_TRAINING_ONLY and not kind.startswith("Random")


@dataclass
class Keras(Runtime):
    """Calls Keras's own layers, one after another."""

    stored: Stored
    shapes: list[Shape]

    name = "Keras"

    def start(self, threads: int | None = None) -> Callable[[Arrays], Arrays]:
        reader = Reader(Wiring(self.stored), self.stored.is_old)
        reader.read(self.shapes)

        def apply(call: Call, args: Any, kwargs: Any) -> Any:
            if function := library.function_of(call):
                args, settings = _function_arguments(call, args, kwargs)
                return library.run_function(function, *args, **settings)
            if call.spec["class_name"] == "MultiHeadAttention":
                return reader.layers[id(call.spec)](*args, **kwargs)
            return reader.layers[id(call.spec)](args[0])

        @torch.no_grad()
        def forward(arrays: Arrays) -> Arrays:
            try:
                outputs = reader.wiring.run(list(map(library.to_tensor, arrays)), apply)
            except (*MISFITS, RuntimeError) as error:
                raise NeuroDeployError(
                    f"Keras cannot run the model: {first_line(error)}."
                ) from error
            return list(map(library.to_array, outputs))

        return forward
