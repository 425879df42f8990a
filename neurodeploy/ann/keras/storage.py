"""A Keras file's description of its model, and each layer's weights."""

import json
import re
import zipfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from io import BytesIO
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from neurodeploy_sim.core.errors import NeuroDeployError

from ..isolation import run_apart
from ..limits import MAX_FILE_BYTES, check_file

Spec = dict[str, Any]
"""A layer or a model as Keras describes it, with a `class_name` and a `config`."""
Weights = list[tuple[str, np.ndarray]]
"""Arrays with their paths, in the file's order."""

MODELS = ("Sequential", "Functional", "Model")


def is_model(spec: Spec) -> bool:
    return spec["class_name"] in MODELS


def layers_of(spec: Spec) -> list[Spec]:
    config = spec["config"]
    return config if isinstance(config, list) else config["layers"]


def name_of(spec: Spec) -> str:
    return str(spec.get("name") or spec["config"]["name"])


@dataclass(frozen=True)
class Stored:
    """Each layer of `model` has been given its `weights`. `is_old` means Keras 2."""

    model: Spec
    is_old: bool


def read_stored(path: Path) -> Stored:
    """Goes by the content, since Keras 2 wrote HDF5 under the name .keras too."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            check_file(path, sum(member.file_size for member in archive.infolist()))
            model = json.loads(archive.read("config.json"))
            version = json.loads(archive.read("metadata.json"))["keras_version"]
            arrays = _hdf5(archive.read("model.weights.h5"))
        share_out: Callable[[Spec, dict[str, np.ndarray]], None] = _share_by_place
    else:
        arrays = _hdf5(path.read_bytes())
        if "@model_config" not in arrays:
            raise NeuroDeployError(
                f"{path} holds no Keras model, or only its weights. Save the whole model with "
                "model.save()."
            )
        model, version = json.loads(arrays["@model_config"][0]), arrays["@keras_version"][0]
        share_out = _share_by_name
    if not is_model(model):
        raise NeuroDeployError(
            f"{path} holds a model of the class {model['class_name']}, whose code is never run. "
            "Save a Sequential or Functional model, or convert this one to .tflite."
        )
    share_out(model, arrays)
    return Stored(model, int(version.partition(".")[0]) < 3)


def _hdf5(content: bytes) -> dict[str, np.ndarray]:
    script = str(Path(__file__).with_name("hdf5.py"))
    packed = run_apart(script, content, "the HDF5 library", str(MAX_FILE_BYTES))
    with np.load(BytesIO(packed)) as arrays:
        return {name[1:]: arrays[name] for name in arrays}


def _snake_case(name: str) -> str:
    return re.sub("([a-z])([A-Z])", r"\1_\2", re.sub("(.)([A-Z][a-z]+)", r"\1_\2", name)).lower()


def _share_by_place(model: Spec, arrays: dict[str, np.ndarray], folder: str = "") -> None:
    """A .keras file numbers the layers of each class, and then each layer's variables."""
    seen = Counter[str]()
    for spec in layers_of(model):
        if ".ops." in (spec.get("module") or ""):
            spec["weights"] = []
            continue
        kind = _snake_case(spec["class_name"])
        key = f"{kind}_{seen[kind]}" if seen[kind] else kind
        seen[kind] += 1
        groups = [f"{folder}{each}/{key}/" for each in ("layers", "_layer_checkpoint_dependencies")]
        group = next((x for x in groups if any(name.startswith(x) for name in arrays)), groups[0])
        own = {name: each for name, each in arrays.items() if name.startswith(group)}
        if is_model(spec):
            _share_by_place(spec, own, group)
        else:
            spec["weights"] = sorted(own.items(), key=lambda item: _numerically(item[0]))


def _numerically(path: str) -> list[str]:
    return [part.zfill(9) if part.isdigit() else part for part in path.split("/")]


def _share_by_name(model: Spec, arrays: dict[str, np.ndarray]) -> None:
    """An .h5 file has one list for each of the outer model's layers, in pieces if it is long."""
    for spec in layers_of(model):
        group = f"model_weights/{name_of(spec)}"
        key = f"{group}@weight_names"
        pieces = [key] if key in arrays else (f"{key}{number}" for number in count())
        names = [name for each in takewhile(arrays.__contains__, pieces) for name in arrays[each]]
        _share_within(spec, [(str(name), arrays[f"{group}/{name}"]) for name in names])


def _share_within(spec: Spec, weights: Weights) -> None:
    """The order within a nested model depends on what was frozen, so this goes by the paths."""
    if not is_model(spec):
        spec["weights"] = weights
        return
    leaves = _leaves(spec)
    for leaf in leaves:
        leaf["weights"] = []
    for path, array in weights:
        owners = [x for x in leaves if f"/{name_of(x)}/" in f"/{path}"]
        # Early versions number a name again each time that the model is loaded.
        owners = owners or [x for x in leaves if re.match(rf"{re.escape(name_of(x))}_\d+/", path)]
        if len(owners) != 1:
            raise NeuroDeployError(
                f"It is not clear which layer of '{name_of(spec)}' has the weights '{path}'. Load "
                "the model in Keras, and save it as .keras."
            )
        owners[0]["weights"].append((path, array))


def _leaves(spec: Spec) -> list[Spec]:
    return [x for each in layers_of(spec) for x in _leaves(each)] if is_model(spec) else [spec]
