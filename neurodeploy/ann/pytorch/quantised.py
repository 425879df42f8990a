"""PyTorch's fake quantisation, and the `quantized_decomposed` operators of its exports."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch import nn

from neurodeploy_sim.core.errors import NeuroDeployError

from ..builder import Inexpressible, Value
from ..quantised import Quantised, along, dequantise, fake_quantise
from .operators import Call

NAMESPACE = "quantized_decomposed"


def decomposed_operators() -> Any:
    import_module("torch.ao.quantization.fx._decomposed")  # It registers them.
    return getattr(torch.ops, NAMESPACE)


def _grid(call: Call) -> list[np.ndarray]:
    """The scale and the zero point."""
    axis = call["axis"] or call["ch_axis"] or 0
    named = (call.named.get(name, call[f"{name}s"]) for name in ("scale", "zero_point"))
    return [along(each, axis, call.x.ndim) for each in named]


def _fake(call: Call) -> Value:
    scale, zero = _grid(call)
    return fake_quantise(call.x, scale, zero, int(call["quant_min"]), int(call["quant_max"]))


def _observed(call: Call) -> Value:
    if call["observer_on"].any():
        raise Inexpressible("its observer still changes the scale; disable it before the export")
    return _fake(call) if call["fake_quant_on"].any() else call.x


def _quantise(call: Call) -> Value:
    scale, zero = _grid(call)
    return Quantised.of(_fake(call), scale, zero, call["dtype"])


_TABLE: dict[str, Callable[[Call], Value]] = {
    "fake_quantize_per_{}_affine": _fake,
    "_fake_quantize_learnable_per_{}_affine": _fake,
    "fake_quant_per_{}": _fake,
    "fused_moving_avg_obs_fake_quant": _observed,
    "quantize_per_{}": _quantise,
    "dequantize_per_{}": lambda call: dequantise(call.x, *_grid(call)),
}
QUANTISING = {
    name.format(unit): read for name, read in _TABLE.items() for unit in ("tensor", "channel")
}


def freeze_quantisers(module: nn.Module) -> None:
    """Hold each FakeQuantize of our own copy at its scale, as `torch.ao` does when it converts.

    Their `forward` branches on buffers, and their observers go on learning in eval mode.
    """
    for name, part in module.named_modules():
        if hasattr(part, "_packed_params"):
            raise NeuroDeployError(
                f"'{name}' holds packed integers, which torch.export cannot trace. Pass the model "
                "as it was before torch.ao.quantization.convert, or export it to ONNX."
            )
        observer = getattr(part, "activation_post_process", None)
        if not (hasattr(part, "fake_quant_enabled") and hasattr(observer, "quant_min")):
            continue
        assert observer is not None
        enabled, scale, zero = (
            getattr(part, x) for x in ("fake_quant_enabled", "scale", "zero_point")
        )
        if enabled.any() and (scale == 1).all() and _has_seen_nothing(observer):
            raise NeuroDeployError(
                f"The quantiser '{name}' has no scale yet. Run the model on data, or load its "
                "trained weights."
            )
        grid = (
            scale.detach().float().clone(),
            zero.detach().round().int(),
            getattr(part, "ch_axis", -1),
        )
        limits = observer.quant_min, observer.quant_max
        part.forward = partial(_frozen, *grid, limits) if enabled.any() else _unchanged


def _has_seen_nothing(observer: Any) -> bool:
    return hasattr(observer, "min_val") and not observer.min_val.isfinite().any()


def _unchanged(x: torch.Tensor) -> torch.Tensor:
    return x


def _frozen(
    scale: torch.Tensor, zero: torch.Tensor, axis: int, limits: tuple[int, int], x: torch.Tensor
) -> torch.Tensor:
    if scale.numel() == 1:
        return torch.fake_quantize_per_tensor_affine(x, scale, zero, *limits)
    return torch.fake_quantize_per_channel_affine(x, scale, zero, axis, *limits)
