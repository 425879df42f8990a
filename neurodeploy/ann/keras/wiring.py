"""Follows a model's description from its inputs to its outputs, through nested models too."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch.utils._pytree import tree_leaves, tree_map_only

from .storage import Spec, Stored, is_model, layers_of, name_of

MAX_CALLS = 20_000


@dataclass(frozen=True)
class Result:
    """A tensor: the `place` among the results of the model's `call`. Call 0 gives the inputs."""

    call: int
    place: int


@dataclass(frozen=True)
class Call:
    """One use of a layer. Its arguments hold a `Result` for each tensor."""

    name: str
    spec: Spec
    args: list[Any]
    kwargs: dict[str, Any]


@dataclass(frozen=True)
class _Link:
    layer: str
    call: int
    place: int


class Wiring:
    """The model as one list of calls. `inputs` has each input's shape, with the batch axis."""

    def __init__(self, stored: Stored) -> None:
        self._is_old, model = stored.is_old, stored.model
        self.calls: list[Call] = []
        self.inputs = _inputs(model)
        self.outputs = self._model(model, [Result(0, n) for n in range(len(self.inputs))], "")

    def run(self, inputs: Sequence[Any], apply: Callable[[Call, Any, Any], Any]) -> list[Any]:
        """`apply` gets each call with its arguments, and returns one result or a list of them."""
        results = {0: list(inputs)}
        last_use = {
            x.call: number
            for number, each in enumerate([*((x.args, x.kwargs) for x in self.calls), self.outputs])
            for x in tree_leaves(each)
            if isinstance(x, Result)
        }

        def fetch(tree: Any) -> Any:
            # Of a layer that cannot be read, it is not known how many results it has.
            return tree_map_only(Result, lambda x: results[x.call][: x.place + 1][-1], tree)

        for number, call in enumerate(self.calls):
            found = apply(call, *fetch((call.args, call.kwargs)))
            results[number + 1] = list(found) if isinstance(found, list | tuple) else [found]
            results = {n: x for n, x in results.items() if last_use.get(n, -1) > number}
        return fetch(self.outputs)

    def _call(self, spec: Spec, args: Any, kwargs: Any, prefix: str) -> Callable[[int], Result]:
        name = prefix + name_of(spec)
        if is_model(spec):
            inputs = [x for x in _flat([args, kwargs]) if isinstance(x, Result)]
            before, outputs = len(self.calls), self._model(spec, inputs, f"{name}.")
            for call in self.calls[before:] if kwargs.get("training") else ():
                call.kwargs["training"] = True
            return outputs.__getitem__
        self.calls.append(Call(name, spec, args, kwargs))
        if (number := len(self.calls)) > MAX_CALLS:
            raise ValueError(f"it calls more than {MAX_CALLS:,} layers")
        return lambda place: Result(number, place)

    def _model(self, model: Spec, inputs: list[Result], prefix: str) -> list[Result]:
        specs = [each for each in layers_of(model) if each["class_name"] != "InputLayer"]
        if model["class_name"] == "Sequential":
            for spec in specs:
                inputs = [self._call(spec, inputs, {}, prefix)(0)]
            return inputs
        starts, ends = (_flat(_links(model["config"][f"{x}_layers"])) for x in ("input", "output"))
        done = {(x.layer, 0): [each].__getitem__ for x, each in zip(starts, inputs, strict=True)}
        waiting = [
            (spec, number, _arguments(node))
            for spec in specs
            for number, node in enumerate(spec["inbound_nodes"])
        ]
        # A nested model may count its own definition as its first call.
        nested = {name_of(each): each["class_name"] for each in specs if is_model(each)}
        links = [x for x in _flat([ends, [each[2] for each in waiting]]) if isinstance(x, _Link)]
        skipped = {
            name: min((x.call for x in links if x.layer == name), default=0) * self._is_old
            for name in nested
        }

        def key(link: _Link, is_output: bool = False) -> tuple[str, int]:
            counts_itself = (
                is_output and not self._is_old and nested.get(link.layer) == "Functional"
            )
            return link.layer, link.call - skipped.get(link.layer, 0) - counts_itself

        while waiting:
            later = []
            for spec, number, arguments in waiting:
                if all(key(x) in done for x in _flat(arguments) if isinstance(x, _Link)):
                    args, kwargs = tree_map_only(_Link, lambda x: done[key(x)](x.place), arguments)
                    done[name_of(spec), number] = self._call(spec, args, kwargs, prefix)  # type: ignore[assignment]
                else:
                    later.append((spec, number, arguments))
            if len(later) == len(waiting):
                raise ValueError(f"the layer '{name_of(later[0][0])}' reads what nothing computes")
            waiting = later
        return [done[key(x, is_output=True)](x.place) for x in ends]


def _flat(tree: Any) -> list[Any]:
    """As Keras flattens: a dict by its sorted keys."""
    if isinstance(tree, dict):
        tree = [tree[key] for key in sorted(tree)]
    return [x for each in tree for x in _flat(each)] if isinstance(tree, list | tuple) else [tree]


def _is_link(part: Any) -> bool:
    return isinstance(part, list) and len(part) in (3, 4) and [*map(type, part[:2])] == [str, int]


def plain(part: Any, links: bool = False) -> Any:
    """A value from the description, without the wrappers that JSON needed."""
    if links and _is_link(part):
        return plain(part[2]) if part[0] == "_CONSTANT_VALUE" else _Link(*part[:3])
    if isinstance(part, list):
        return [plain(each, links) for each in part]
    if not isinstance(part, dict):
        return part
    config = part.get("config", {})
    match part.get("class_name"):
        case "__keras_tensor__":
            return _Link(*config["keras_history"])
        case "__tuple__":
            return plain(part["items"] if "items" in part else config["value"], links)
        case "__numpy__" | "__tensor__":
            return np.array(config["value"], np.float32 if "float" in config["dtype"] else int)
        case "__slice__":
            return slice(config["start"], config["stop"], config["step"])
        case "__ellipsis__":
            return ...
    return {key: plain(each, links) for key, each in part.items()}


def _links(part: Any) -> Any:
    return plain(part, links=True)


def _arguments(node: Any) -> tuple[list[Any], dict[str, Any]]:
    """Keras 2 lists the first argument's tensors, and gives each the keywords as a fourth item."""
    if isinstance(node, dict) and "args" in node:
        return plain(node["args"]), plain(node["kwargs"])
    one = node
    while not _is_link(one):
        one = next(iter(one.values())) if isinstance(one, dict) else one[0]
    first = _links(node)
    alone = isinstance(first, list) and len(first) == 1
    return [first[0] if alone else first], _links(one[3]) if len(one) > 3 else {}


def _inputs(model: Spec) -> dict[str, list[int | None] | None]:
    def shape(spec: Spec) -> Any:
        if is_model(spec):
            return next(iter(_inputs(spec).values()))
        return plain(spec["config"].get("batch_shape") or spec["config"].get("batch_input_shape"))

    specs = layers_of(model)
    if model["class_name"] != "Sequential":
        named = {name_of(each): each for each in specs}
        starts = _flat(_links(model["config"]["input_layers"]))
        return {each.layer: shape(named[each.layer]) for each in starts}
    built = isinstance(model["config"], dict) and plain(model["config"].get("build_input_shape"))
    name = name_of(specs[0]) if specs[0]["class_name"] == "InputLayer" else "input"
    return {name: shape(specs[0]) or built or None}
