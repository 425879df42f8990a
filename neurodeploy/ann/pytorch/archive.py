"""Reads a .pt2 archive without running anything from it.

`torch.export.load` unpickles sample inputs and some weights, and evaluates shape expressions and
guards as Python. This reads only the graph's JSON and the raw tensors, and looks operators up
among ATen's and torch's quantising ones.
"""

import json
import math
import operator
import zipfile
from collections.abc import Callable
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch._export.serde.serialize import deserialize_scalar_type
from torch.utils._pytree import tree_leaves

from neurodeploy_sim.core.errors import NeuroDeployError

from ..inputs import Sizes, resolve_inputs
from ..limits import check_file, check_weights
from ..model import Arrays, SourceModel, first_line
from .quantised import NAMESPACE, decomposed_operators
from .reader import Program, read_program
from .sizes import try_out

_ARCHIVE_VERSION = "0"
_SCHEMA = (8, 20)
"""The newest schema that this was written for. Only a new major number breaks compatibility."""

_SIZE_ARITHMETIC = {
    f"{prefix}.{name}": getattr(module, name)
    for prefix, module, names in (
        ("_operator", operator, "add sub mul floordiv truediv mod neg pow eq ne lt le gt ge and_"),
        ("math", math, "ceil floor trunc"),
        ("torch", torch, "sym_float sym_int sym_max sym_min sym_not"),
    )
    for name in names.split()
}
_LITERALS = ("int", "ints", "float", "floats", "bool", "bools", "string", "strings")


class _Archived(torch.nn.Module):
    """Interprets the graph, so that no Python source is generated from the file's names."""

    def __init__(self, content: bytes, path: Path) -> None:
        super().__init__()
        self.content, self.path = content, path
        with zipfile.ZipFile(BytesIO(content)) as archive:
            self.program, self.inputs, self.outputs = _Parser(archive, path).parse()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Archived, (self.content, self.path)  # Operators cannot be pickled.

    def forward(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        graph = self.program.graph
        given = iter(inputs)
        arguments = [
            self.program.constants[node.name]
            if node.name in self.program.constants
            else next(given)
            for node in graph.find_nodes(op="placeholder")
        ]
        interpreter = fx.Interpreter(self, graph=graph)
        interpreter.extra_traceback = False
        return tree_leaves(interpreter.run(*arguments))


_WHOLE = {torch.bool: "bool", torch.int32: "int32", torch.int64: "int64"}


def read_archive(path: Path, example: Arrays | None) -> SourceModel:
    check_file(path, path.stat().st_size)
    try:
        module = _Archived(path.read_bytes(), path)
    except NeuroDeployError:
        raise
    except Exception as error:
        raise NeuroDeployError(
            f"{path} is damaged, or was not written by torch.export.save: {first_line(error)}"
        ) from error
    inputs = resolve_inputs(module.inputs, module.outputs, example, module.program.has_cells)
    dtypes = {n: _WHOLE.get(node.meta["dtype"]) for n, node in enumerate(module.program.inputs)}
    inputs = replace(inputs, dtypes={n: each for n, each in dtypes.items() if each})

    def forward(arrays: Arrays) -> Arrays:
        arrays = inputs.for_file(arrays)
        try:
            with torch.no_grad():
                return [x.numpy() for x in module(*map(torch.from_numpy, arrays))]
        except NeuroDeployError:
            raise
        except Exception as error:
            given = " and ".join(str(x.shape) for x in arrays)
            raise NeuroDeployError(
                f"{path} fails on data of shape {given}: {first_line(error)}"
            ) from error

    batch_size = try_out(forward, inputs.shapes, inputs.batch_size)
    graph = read_program(module.program, inputs)
    return SourceModel(
        graph,
        forward,
        module,
        batch_size,
        has_batch_axis=inputs.has_batch_axis,
        states=inputs.states,
    )


def _dtype(code: int) -> torch.dtype:
    dtype = deserialize_scalar_type(code)  # type: ignore[arg-type]
    return torch.float32 if dtype.is_floating_point else dtype


def _integers(sizes: list[dict[str, Any]]) -> list[Any]:
    """Each size, or None where it is free."""
    return [size.get("as_int") for size in sizes]


class _Parser:
    def __init__(self, archive: zipfile.ZipFile, path: Path) -> None:
        check_file(path, sum(member.file_size for member in archive.infolist()))
        self.archive, self.path = archive, path
        self.members = {name.partition("/")[2]: name for name in archive.namelist()}
        self.graph = fx.Graph()
        self.nodes: dict[str, Any] = {}

    def _read(self, member: str) -> bytes:
        return self.archive.read(self.members[member])

    def _refuse(self, what: str) -> NeuroDeployError:
        return NeuroDeployError(
            f"{self.path} holds {what}. Pass the torch.nn.Module itself, or export it to ONNX."
        )

    def _listing(self, kind: str) -> dict[str, Any]:
        listing = f"data/{kind}/model_{kind}_config.json"
        if listing not in self.members:
            raise self._refuse("no raw weights (torch before 2.9 pickled them, which is unsafe)")
        entries = json.loads(self._read(listing))["config"]
        for name, entry in entries.items():
            if entry["use_pickle"]:
                raise self._refuse(f"'{name}' as a pickle, which could run code when loaded")
        return {name: entry | {"kind": kind} for name, entry in entries.items()}

    def _tensors(self) -> dict[str, torch.Tensor]:
        entries = self._listing("weights") | self._listing("constants")
        shapes = (_integers(entry["tensor_meta"]["sizes"]) for entry in entries.values())
        check_weights(self.path, sum(map(math.prod, shapes)))
        tensors = {}
        for name, entry in entries.items():
            meta = entry["tensor_meta"]
            raw = bytearray(self._read(f"data/{entry['kind']}/{entry['path_name']}"))
            stored = deserialize_scalar_type(meta["dtype"])
            flat = torch.frombuffer(raw, dtype=stored) if raw else torch.zeros(0, dtype=stored)
            layout = _integers(meta["sizes"]), _integers(meta["strides"])
            tensor = flat.as_strided(*layout, meta["storage_offset"]["as_int"])
            tensors[name] = tensor.to(_dtype(meta["dtype"]))
        return tensors

    def parse(self) -> tuple[Program, dict[str, Sizes], list[Sizes]]:
        """The program, and the declared shapes of its inputs and outputs."""
        self._check_container()
        model = json.loads(self._read("models/model.json"))
        schema = model["schema_version"]["major"], model["schema_version"]["minor"]
        versions = "schema {}.{}, of torch {}, where this release reads schema {}.{}".format(
            *schema, model.get("torch_version", "unknown"), *_SCHEMA
        )
        if schema[0] != _SCHEMA[0]:
            raise self._refuse(versions)
        try:
            return self._program(model["graph_module"])
        except Exception as error:
            if schema <= _SCHEMA:
                raise
            raise self._refuse(f"{versions}; reading it fails ({first_line(error)})") from error

    def _check_container(self) -> None:
        if "serialized_exported_program.json" in self.archive.namelist():
            raise self._refuse("the format of torch before 2.8, whose pickled weights are unsafe")
        for member, wanted in (("archive_version", _ARCHIVE_VERSION), ("byteorder", "little")):
            if member in self.members and (found := self._read(member).decode()) != wanted:
                raise self._refuse(f"the {member} {found[:20]}, where this release reads {wanted}")

    def _program(self, exported: dict[str, Any]) -> tuple[Program, dict[str, Sizes], list[Sizes]]:
        def sizes(name: str) -> Sizes:
            return tuple(_integers(exported["graph"]["tensor_values"][name]["sizes"]))

        tensors = self._tensors()
        constants, declared = {}, {}
        for spec in exported["signature"]["input_specs"]:
            ((kind, fields),) = spec.items()
            if kind == "constant_input":
                continue
            name = fields["arg"].get("as_tensor", fields["arg"])["name"]
            node = self.nodes[name] = self.graph.placeholder(name)
            if kind == "user_input":
                declared[name] = sizes(name)
                node.meta["dtype"] = _dtype(exported["graph"]["tensor_values"][name]["dtype"])
            else:
                constants[node.name] = tensors[fields[f"{kind}_name"]]
        self._add_nodes(exported["graph"])
        outputs = [x.get("user_output") for x in exported["signature"]["output_specs"]]
        names = [_name(x["arg"]) for x in outputs if x and "as_tensor" in x["arg"]]
        self.graph.output([self.nodes[name] for name in names])
        if not declared:
            raise self._refuse("a model without inputs")
        return Program(self.graph, constants), declared, list(map(sizes, names))

    def _add_nodes(self, graph: dict[str, Any]) -> None:
        for entry in graph["nodes"]:
            if ".aten._assert" in entry["target"] or ".aten.sym_constrain" in entry["target"]:
                continue
            if entry["target"].endswith(("wrap_with_set_grad_enabled", "wrap_with_autocast")):
                self._inline(entry)
                continue
            target = self._operator(entry["target"])
            by_name = [x for x in entry["inputs"] if x.get("kind") == 2]
            node = self.graph.call_function(
                target,
                tuple(self._argument(x["arg"]) for x in entry["inputs"] if x.get("kind") != 2),
                {x["name"]: self._argument(x["arg"]) for x in by_name},
            )
            calls = (entry["metadata"].get("nn_module_stack") or ",,").split(";")
            stack = [call.split(",") for call in calls]
            node.meta["nn_module_stack"] = {key: (path, "") for key, path, *_ in stack}
            self._name_results(node, entry["outputs"])

    def _inline(self, entry: dict[str, Any]) -> None:
        """Put the body of a `with torch.no_grad()` or `autocast` block in its place."""
        arguments = [x["arg"] for x in entry["inputs"]]
        place = next(n for n, x in enumerate(arguments) if "as_graph" in x)
        body = arguments[place]["as_graph"]["graph"]
        outer, given = self.nodes, map(self._argument, arguments[place + 1 :])
        self.nodes = dict(zip(map(_name, body["inputs"]), given, strict=True))
        self._add_nodes(body)
        results = map(self._argument, body["outputs"])
        self.nodes = outer | dict(zip(_names(entry["outputs"]), results, strict=True))

    def _name_results(self, node: fx.Node, outputs: list[dict[str, Any]]) -> None:
        several = len(outputs) > 1 or any("as_tensors" in x for x in outputs)
        for position, name in enumerate(_names(outputs)):
            part = self.graph.call_function(operator.getitem, (node, position)) if several else node
            self.nodes[name] = part

    def _operator(self, target: str) -> Callable[..., Any]:
        if target in _SIZE_ARITHMETIC:
            return _SIZE_ARITHMETIC[target]
        *prefix, name, overload = target.split(".")
        if prefix in (["torch", "ops", "aten"], ["torch", "ops", NAMESPACE]):
            library = torch.ops.aten if prefix[-1] == "aten" else decomposed_operators()
            found = getattr(getattr(library, name, None), overload, None)
            if isinstance(found, torch._ops.OpOverload) and not any(
                each.name == "filename" for each in found._schema.arguments
            ):
                return found
        raise self._refuse(f"a call to {target}, which is not one of torch's tensor operators")

    def _argument(self, argument: dict[str, Any]) -> Any:
        ((kind, value),) = argument.items()
        kind = kind.removeprefix("as_")
        match kind:
            case "tensor":
                return self.nodes[value["name"]]
            case "name":
                return self.nodes[value]
            case "tensors":
                return [self.nodes[each["name"]] for each in value]
            case "sym_int" | "sym_float" | "sym_bool" | "optional_tensor":
                return self._argument(value)
            case "sym_ints" | "sym_floats" | "sym_bools" | "optional_tensors":
                return [self._argument(each) for each in value]
            case "float":
                return float(value)  # JSON has infinity as a string.
            case "scalar_type":
                return _dtype(value)
            case "device":
                return torch.device("cpu")
            case "layout":
                return torch.strided
            case "memory_format":
                return torch.contiguous_format
            case "none":
                return None
        if kind not in _LITERALS:
            raise self._refuse(f"an argument of the kind '{kind}'")
        return value


def _name(argument: dict[str, Any]) -> str:
    (value,) = argument.values()
    return str(value.get("name", value.get("as_name"))) if isinstance(value, dict) else ""


def _names(outputs: list[dict[str, Any]]) -> list[str]:
    return [
        name
        for each in outputs
        for name in (
            [x["name"] for x in each["as_tensors"]] if "as_tensors" in each else [_name(each)]
        )
    ]
