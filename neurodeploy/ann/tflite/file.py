"""Opens a TFLite file, and runs it in LiteRT."""

import json
import struct
from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from pathlib import Path

from neurodeploy.data.integers import ByInput, quantised_batch, real_batch
from neurodeploy_sim.core.errors import NeuroDeployError

from ..builder import MISFITS, Inexpressible
from ..inputs import Inputs, resolve_inputs
from ..isolation import run_apart
from ..limits import check_file, check_weights
from ..model import Arrays, Runtime, SourceModel, first_line
from . import runtime
from .flatbuffer import Flatbuffer
from .patterns import Decoder, leave_out_suppression, restore_dilations
from .reader import read_graph

_DAMAGE = (*MISFITS, KeyError, OverflowError, AssertionError, struct.error, Inexpressible)


@dataclass
class _LiteRT(Runtime):
    path: Path
    content: bytes
    inputs: Inputs
    integers: tuple[ByInput, ByInput]
    decode: Decoder

    name = "LiteRT"

    def start(self, threads: int | None = None) -> Callable[[Arrays], Arrays]:
        batch = (self.inputs.batch_size or 1,) * self.inputs.has_batch_axis
        shapes = [(*batch, *shape) for shape in self.inputs.shapes]
        try:
            run_apart(runtime.__file__, self.content, self.name, json.dumps(shapes))
        except ValueError as error:
            raise NeuroDeployError(f"LiteRT cannot run {self.path}: {first_line(error)}.") from None
        run, (given, returned) = runtime.start(self.content, shapes, threads), self.integers

        def forward(arrays: Arrays) -> Arrays:
            outputs = run(quantised_batch(self.inputs.for_file(arrays), given))
            return self.decode(real_batch(outputs, returned))

        return forward


def read_tflite(path: Path, example: Arrays | None) -> SourceModel:
    check_file(path, path.stat().st_size)
    try:
        return _read(path, Flatbuffer(path.read_bytes()), example)
    except NeuroDeployError:
        raise
    except _DAMAGE as error:
        raise NeuroDeployError(
            f"{path} is damaged, incomplete or not a TFLite file: {first_line(error)}."
        ) from error


def _read(path: Path, file: Flatbuffer, example: Arrays | None) -> SourceModel:
    check_weights(path, sum(prod(each.shape) for each in file.tensors if each.data is not None))
    decode, suppression = leave_out_suppression(file)
    restore_dilations(file)
    given, returned = ([file.tensors[n] for n in each] for each in (file.inputs, file.outputs))
    declared = {name: each.sizes for name, each in zip(file.input_names, given, strict=True)}
    inputs = resolve_inputs(declared, [each.sizes for each in returned], example)
    graph = read_graph(file, inputs, decode)
    integers = [each.integers for each in given], [each.integers for each in returned]
    native = _LiteRT(path, file.content, inputs, integers, decode)
    return SourceModel(
        graph,
        native,
        native,
        inputs.batch_size or 1,  # Another size would make LiteRT plan its memory again.
        has_batch_axis=inputs.has_batch_axis,
        suppression=suppression,
        integers=integers[0],
    )
