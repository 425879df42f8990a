"""Turns an exported program into a graph, by running it on one sample and following each step."""

import operator
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import fx
from torch.utils._pytree import tree_leaves, tree_map

from neurodeploy_sim.core.errors import UnsupportedError
from neurodeploy_sim.core.graph import Graph

from ..activations import where
from ..advice import IS_RANDOM, unknown_operator
from ..attention import additive
from ..builder import MISFITS, Builder, Inexpressible, Value, follow, number
from ..inputs import Inputs
from ..model import at_batch_one, first_line, for_one_sample
from .memory import Memory
from .operators import OPERATORS, REARRANGING, SHAPE_ONLY, Call
from .quantised import QUANTISING
from .recurrent import RECURRENT

_SAMPLE_BY_SAMPLE = {"add", "sub", "mul", "div", "max", "maximum", "where", "cat"}
_SPELL_OUT_BATCH = {"view", "reshape", "_unsafe_view", "view_copy", "expand", "new_zeros"}
_WRAPPERS = {"wrap_with_set_grad_enabled": 1, "wrap_with_autocast": 4}
"""Blocks such as `with torch.no_grad()`, and the place of the body among their arguments."""


@dataclass(frozen=True)
class Program:
    """A graph of ATen operators. Its placeholders are `constants`, and then the model's inputs."""

    graph: fx.Graph
    constants: dict[str, Any]

    @property
    def inputs(self) -> list[fx.Node]:
        placeholders = self.graph.find_nodes(op="placeholder")
        return [node for node in placeholders if node.name not in self.constants]

    @property
    def has_cells(self) -> bool:
        return any(_kind(node) in RECURRENT for node in self.graph.nodes if callable(node.target))


def read_program(program: Program, inputs: Inputs) -> Graph:
    reader = _Reader(inputs.batch_size)
    tensors = dict(program.constants)
    for node, shape, has in zip(program.inputs, inputs.shapes, inputs.batched, strict=True):
        x = reader.builder.input(node.name, shape, has)
        dtype = inputs.dtypes.get(program.inputs.index(node), "float32")
        tensors[node.name] = torch.zeros(x.shape, dtype=getattr(torch, dtype))
        reader.memory.write(tensors[node.name], x)
    with torch.no_grad():
        arguments = [tensors[node.name] for node in program.graph.find_nodes(op="placeholder")]
        outputs = tree_leaves(reader.run(program.graph, arguments))
    reader.builder.begin("output")
    results = [reader.operand(x) for x in outputs if isinstance(x, torch.Tensor)]
    return reader.builder.finish(results, [str(place) for place in range(len(results))])


def _kind(node: fx.Node) -> str:
    """`add_` for aten.add_.Tensor."""
    return getattr(node.target, "__name__", str(node.target)).split(".")[0]


def _layer_names(graph: fx.Graph) -> dict[fx.Node, str]:
    """A module's path if the call is all that the module does, else the path and the operator."""
    calls = [node for node in graph.nodes if node.op == "call_function"]
    stacks = {node: node.meta.get("nn_module_stack") or {"": ("", "")} for node in calls}
    counted = [node for node in calls if node.target is not operator.getitem]
    sizes = Counter(call for node in counted for call in stacks[node])
    names = {}
    for node, stack in stacks.items():
        call, (path, _) = list(stack.items())[-1]
        alone = path and sizes[call] == 1
        names[node] = path if alone else f"{path}.{_kind(node).strip('_')}".lstrip(".")
    return names


def _compute(name: str, target: Any, args: Any, kwargs: Any, batch_size: int | None = None) -> Any:
    try:
        return target(*args, **kwargs)
    except (RuntimeError, ValueError, IndexError) as error:
        reason = f"it must work on a batch of one sample too, but fails: {first_line(error)}"
        reason += ". Export it with a batch of 1, or a dynamic one" * ((batch_size or 1) > 1)
        raise UnsupportedError({name: reason}) from error


class _Reader:
    def __init__(self, batch_size: int | None) -> None:
        self.builder = Builder()
        self.memory = Memory()
        self.batch_size = batch_size

    def operand(self, x: Any) -> Any:
        if self.memory.holds(x):
            return self.memory.read(x)
        return x.detach().numpy().copy() if isinstance(x, torch.Tensor) else x

    def run(self, graph: fx.Graph, arguments: Sequence[Any]) -> Any:
        values = dict(zip(graph.find_nodes(op="placeholder"), arguments, strict=True))
        names = _layer_names(graph)
        for node in graph.nodes:
            if node.op == "get_attr":
                values[node] = getattr(graph.owning_module, node.target)
            elif node.op == "call_function":
                args, kwargs = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
                values[node] = self._call(node, names[node], list(args), dict(kwargs))
        return fx.node.map_arg(graph.output_node().args[0], values.__getitem__)

    def _call(self, node: fx.Node, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        kind, target = _kind(node), node.target
        assert callable(target)
        if kind in _WRAPPERS:
            body, *arguments = args[_WRAPPERS[kind] :]
            return self.run(body.graph, arguments)
        if kind.startswith("_assert"):
            return None
        varies = any(map(self.memory.holds, tree_leaves((args, kwargs))))
        if varies and kind in _SPELL_OUT_BATCH and isinstance(args[1], list):
            args[1] = at_batch_one(args[1], self.batch_size)
        if varies and target is torch.ops.aten.squeeze.default and self.batch_size != 1:
            # With the several samples that the program was made for, the batch axis stays.
            target, args = torch.ops.aten.squeeze.dims, [args[0], list(range(1, args[0].ndim))]
        if not varies or kind in SHAPE_ONLY or target is operator.getitem:
            return self._constant(name, target, args, kwargs)
        if kind in _SAMPLE_BY_SAMPLE:
            args = tree_map(
                lambda x: x if self.memory.holds(x) else for_one_sample(x, self.batch_size), args
            )
        if kind in RECURRENT and (self.batch_size or 1) > 1:
            args[1] = tree_map(self._first_sample, args[1])
        self.builder.begin(name)
        operands, options = tree_map(self.operand, (args, kwargs))
        if kind == "scaled_dot_product_attention" and len(args) > 3 and self.memory.holds(args[3]):
            operands[3] = additive(operands[3]) if args[3].dtype == torch.bool else operands[3]
        result = _compute(name, target, args, kwargs, self.batch_size)
        tensors = [x for x in tree_leaves(result) if isinstance(x, torch.Tensor)]
        if kind in ("item", "_local_scalar_dense"):
            raise UnsupportedError({name: "it turns a tensor's value into a Python number"})
        writes = kind.endswith("_") and not kind.endswith("__")
        if tensors and not writes and all(map(self.memory.holds, tensors)):
            self.builder.end(*map(self.memory.read, tensors))  # Views of what is known already.
            return result
        contents = []
        try:
            contents = self._translate(kind[: -writes or None], target, operands, options, tensors)
            reason = "only its values are supported, not its indices or statistics"
        except Inexpressible as error:
            reason = str(error)
        sources = tree_leaves((operands, options))
        for extra in tensors[len(contents) :]:
            contents.append(self.builder.unsupported(reason, sources, tuple(extra.shape)))
        for tensor, content in zip(tensors, contents, strict=True):
            self.memory.write(tensor, content)
        self.builder.end(*contents)
        return result

    def _first_sample(self, state: Any) -> Any:
        """A constant first state is spelt out for the program's batch, on its last axis but one."""
        if not isinstance(state, torch.Tensor) or self.memory.holds(state):
            return state
        return state[..., : state.shape[-2] // (self.batch_size or 1), :]

    def _constant(self, name: str, target: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """What does not depend on the input's values is computed once, unless it is random."""
        may_draw = torch.Tag.nondeterministic_seeded in getattr(target, "tags", ())
        state = torch.get_rng_state() if may_draw else None
        result = _compute(name, target, args, kwargs)
        if state is not None and not state.equal(torch.get_rng_state()):
            self.builder.begin(name)
            drawn = tree_leaves(result)[0]
            blocker = self.builder.unsupported(IS_RANDOM, [], tuple(drawn.shape))
            self.memory.write(drawn, blocker)
            self.builder.end(blocker)
        return result

    def _translate(
        self, kind: str, target: Any, args: Any, kwargs: Any, results: list[torch.Tensor]
    ) -> list[Any]:
        if kind == "masked_fill" and isinstance(args[1], Value):
            return [where(args[1], args[2], args[0])]
        if kind in REARRANGING and not (kind == "index_put" and any(args[3:])):  # Not if it adds.
            return _rearrange(kind, target, args, kwargs)
        if kind in QUANTISING:
            return [QUANTISING[kind](Call(target, args, kwargs, results[0]))]
        if kind not in OPERATORS or getattr(target, "namespace", "") != "aten":
            raise unknown_operator(kind)
        if not results[0].is_floating_point() and results[0].dtype != torch.bool:
            raise Inexpressible(f"it rounds to {results[0].dtype}")
        try:
            found = OPERATORS[kind](Call(target, args, kwargs, results[0]))
            return found if isinstance(found, list) else [found]
        except MISFITS as error:
            raise Inexpressible(f"this form of {kind} is not supported") from error


def _rearrange(kind: str, target: Any, args: Any, kwargs: Any) -> list[Value]:
    """Run the operator on positions in place of values, and see where they go."""
    args = list(args)
    fill_at = REARRANGING[kind]
    filled = fill_at is not None and len(args) > fill_at and isinstance(args[fill_at], int | float)
    leaves = tree_leaves((args, kwargs))
    operands = [
        x
        for x in leaves
        if isinstance(x, Value) or (isinstance(x, np.ndarray) and x.dtype.kind == "f")
    ]
    if filled and args[fill_at]:
        operands.append(np.array(args[fill_at]))
    numbers = number(operands)
    if filled and args[fill_at]:
        args[fill_at] = float(numbers[-1])
    stand_ins = {id(x): places for x, places in zip(operands, numbers, strict=True)}

    def tensor(x: Any) -> Any:
        x = stand_ins.get(id(x), x)
        return torch.from_numpy(x) if isinstance(x, np.ndarray) else x

    try:
        moved = target(*tree_map(tensor, args), **tree_map(tensor, kwargs))
    except (RuntimeError, IndexError) as error:
        raise Inexpressible("the places that it picks depend on the input") from error
    return [follow(operands, x.numpy()) for x in tree_leaves(moved)]
