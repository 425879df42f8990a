"""The source model in PyTorch and onnxruntime, or in its own runtime, ready to be timed."""

import copy
import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import onnxruntime
import torch
from torch.utils._pytree import tree_leaves

from neurodeploy.ann.model import Runtime, SourceModel, first_line
from neurodeploy.ann.recurrent.model import RecurrentModel
from neurodeploy_sim.core.samples import Batch

from .timing import Timing

Call = Callable[[Batch], object]

_PROVIDERS = {"CPU": "CPUExecutionProvider", "GPU": "CUDAExecutionProvider"}


@contextmanager
def _torch_settings(threads: int) -> Iterator[None]:
    before = torch.get_num_threads(), torch.backends.cudnn.benchmark
    torch.set_num_threads(threads)
    torch.backends.cudnn.benchmark = True
    try:
        yield
    finally:
        torch.set_num_threads(before[0])
        torch.backends.cudnn.benchmark = before[1]


def _in_pytorch(module: torch.nn.Module, device: str) -> Call:
    place = "cuda" if device == "GPU" else "cpu"
    module = module if place == "cpu" else copy.deepcopy(module).to(place)

    @torch.inference_mode()
    def call(batch: Batch) -> object:
        outputs = tree_leaves(module(*(torch.from_numpy(each).to(place) for each in batch)))
        if place == "cuda":
            torch.cuda.synchronize()
        return [each.cpu() for each in outputs if isinstance(each, torch.Tensor)]

    return call


def _as_onnx(native: Any, example: Batch) -> bytes | str:
    if not isinstance(native, torch.nn.Module):
        return native if isinstance(native, bytes) else str(native)
    file: Any = io.BytesIO()
    # Tracing needs no further package, and takes a tenth of the time of the newer exporter.
    with warnings.catch_warnings(action="ignore"):
        inputs = tuple(map(torch.from_numpy, example))
        mode = torch.onnx.TrainingMode.PRESERVE  # It is in inference mode already.
        torch.onnx.export(native, inputs, file, dynamo=False, training=mode)
    return file.getvalue()


def _in_onnxruntime(model: bytes | str, device: str, threads: int) -> Call:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    session = onnxruntime.InferenceSession(model, options, [_PROVIDERS[device]])
    if _PROVIDERS[device] not in session.get_providers():
        raise RuntimeError(f"{_PROVIDERS[device]} did not start")
    names = [each.name for each in session.get_inputs()]
    return lambda batch: session.run(None, dict(zip(names, batch, strict=True)))


def time_ann(
    source: SourceModel,
    batches: Sequence[Batch],
    hardware: dict[str, str | None],
    threads: int,
    seconds: float,
) -> Iterator[Timing]:
    """`hardware` names the "CPU" and the "GPU", if there is one."""
    title = "ANN"
    if isinstance(source, RecurrentModel):
        title += f", {source.sequences.length} frames" if source.sequences else ""
        batches, source = source.timed(batches), source.original
    samples = len(batches[0][0])
    size = source.batch_size or samples

    def part(batch: Batch, at: int) -> Batch:
        batched = [source.has_batch_axis] * (len(batch) - source.states) + [False] * source.states
        pairs = zip(batch, batched, strict=True)
        return tuple(x[at : at + size] if has else x[at, ...] for x, has in pairs)

    def start(runtime: str, device: str) -> Call:
        run: Call
        if isinstance(source.native, Runtime):
            forward = source.native.start(threads)
            starts = range(0, samples, size)
            return lambda batch: [forward([x[at : at + size] for x in batch]) for at in starts]
        if runtime == "PyTorch":
            run = _in_pytorch(source.native, device)
        else:
            run = _in_onnxruntime(_as_onnx(source.native, part(batches[0], 0)), device, threads)
        return lambda batch: [run(part(batch, at)) for at in range(0, samples, size)]

    def obstacle(runtime: str, device: str) -> str | None:
        if hardware[device] is None:
            return "no GPU"
        if runtime == "PyTorch" and not isinstance(source.native, torch.nn.Module):
            return "the model is an ONNX file"
        if runtime == "onnxruntime" and _PROVIDERS[device] not in providers:
            return "needs onnxruntime-gpu"
        return f"the model takes batches of {size}" if samples % size else None

    runtimes, providers = ["PyTorch", "onnxruntime"], onnxruntime.get_available_providers()
    if isinstance(source.native, Runtime):
        runtimes, hardware = [source.native.name], {"CPU": hardware["CPU"]}
    for runtime in runtimes:
        for device, name in hardware.items():
            timing = Timing(title, runtime, device, name)
            if reason := obstacle(runtime, device):
                yield timing.skipped(reason)
                continue
            try:
                with _torch_settings(threads), source.evaluating():
                    timing.measure(start(runtime, device), batches, seconds)
            except Exception as error:  # Any model may be beyond an exporter or a device.
                timing.skipped(first_line(error)[:80])
            yield timing
