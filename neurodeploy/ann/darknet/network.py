"""A Darknet network as a torch module. Layers are named by kind and Darknet's number: conv_12."""

from collections.abc import Callable, Sequence
from functools import partial
from math import inf
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from neurodeploy_sim.core.errors import NeuroDeployError, UnsupportedError

from .cfg import Section
from .dense import Connected, Local
from .head import FirstHead, Head
from .keys import screened

MAX_SIDE = 4096
BATCH_NORM_EPSILON = 1e-6  # As in OpenCV. Darknet's own forks disagree with each other.

_ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "elu": nn.ELU,
    "leaky": partial(nn.LeakyReLU, 0.1),
    "logistic": nn.Sigmoid,
    "mish": nn.Mish,
    "relu": nn.ReLU,
    "relu6": nn.ReLU6,
    "swish": nn.SiLU,
    "tanh": nn.Tanh,
}


class _Apply(nn.Module):
    """A layer without weights."""

    def __init__(self, function: Callable[..., torch.Tensor], **options: Any) -> None:
        super().__init__()
        self.function = partial(function, **options)

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.function(*inputs)


def _max_pool(x: torch.Tensor, size: int, stride: tuple[int, int], padding: int) -> torch.Tensor:
    before, after = padding // 2, padding - padding // 2
    if before == after <= size // 2:
        return F.max_pool2d(x, size, stride, before)
    # Only as much padding as the last window reaches, which is usually none.
    bottom, right = (
        max(after - (side + padding - size) % step, 0)
        for side, step in zip(x.shape[2:], stride, strict=True)
    )
    if before or right or bottom:
        x = F.pad(x, (before, right, before, bottom), value=-inf)
    return F.max_pool2d(x, size, stride)


def _upsample(x: torch.Tensor, stride: int, scale: float) -> torch.Tensor:
    x = F.interpolate(x, scale_factor=stride)
    return x if scale == 1 else x * scale


def _softmax(x: torch.Tensor, groups: int, temperature: float) -> torch.Tensor:
    return (x.flatten(1).unflatten(1, (groups, -1)) / temperature).softmax(2).flatten(1)


def _route(*inputs: torch.Tensor, groups: int, group: int) -> torch.Tensor:
    parts = [x.chunk(groups, 1)[group] for x in inputs] if groups > 1 else list(inputs)
    return torch.cat(parts, 1) if len(parts) > 1 else parts[0]


def _shortcut(x: torch.Tensor, *others: torch.Tensor) -> torch.Tensor:
    for other in others:  # Darknet adds the channels that both have.
        if other.shape[2:] != x.shape[2:]:  # Its forks disagree on what that means.
            raise ValueError("a shortcut must join layers of the same height and width")
        extra = x.shape[1] - other.shape[1]
        x = x + (F.pad(other, (0, 0, 0, 0, 0, extra)) if extra else other)
    return x


def _reorg(x: torch.Tensor, stride: int) -> torch.Tensor:
    """YOLOv2's pass-through layer. Its order is not that of a pixel unshuffle."""
    _, channels, height, width = x.shape
    x = x.reshape(-1, channels // stride**2, height, stride, width, stride)
    shape = (-1, channels * stride**2, height // stride, width // stride)
    return x.permute(0, 3, 5, 1, 2, 4).reshape(shape)


class Darknet(nn.Module):
    """Its tensors have no values until `weights` gives them some."""

    def __init__(
        self, name: str, sections: Sequence[Section], size: tuple[int, int] | None
    ) -> None:
        super().__init__()
        self.name = name
        net, *layers = sections
        try:
            height, width = size or (net.integer("height"), net.integer("width"))
            self.input_shape = (net.integer("channels", 3), height, width)
            self.letterbox = net.flag("letter_box")
        except ValueError as error:
            raise NeuroDeployError(f"{name}, section [net]: {error}.") from None
        if not 1 <= min(height, width) <= max(height, width) <= MAX_SIDE:
            raise NeuroDeployError(
                f"{name}: each side of the input must be 1 to {MAX_SIDE} pixels."
            )
        self._values = {-1: torch.empty(1, *self.input_shape, device="meta")}
        self._steps: list[tuple[list[int], list[str]]] = []
        self._heads: set[int] = set()
        blockers = {}
        for number, section in enumerate(layers):
            self._values[number] = self._values[number - 1]
            where = f"{name}, layer {number} [{section.kind}]"
            try:
                with torch.device("meta"):
                    self._add(number, screened(section, where))
            except NotImplementedError as error:
                blockers[f"{section.kind}_{number}"] = str(error)
            except (ValueError, RuntimeError, TypeError, IndexError) as error:
                if not blockers:  # After a blocker, shapes may be wrong.
                    raise NeuroDeployError(f"{where}: {str(error).splitlines()[0]}.") from None
        if blockers:
            raise UnsupportedError(blockers)

    def _add(self, number: int, section: Section) -> None:
        sources = [number - 1] if section.kind != "route" else []
        if section.kind in ("route", "shortcut", "sam", "scale_channels"):
            stated = section.integers("from" if sources else "layers")
            sources += [each + number if each < 0 else each for each in stated]
            if not all(0 <= each < number for each in sources):
                raise ValueError(f"it reads layers {stated}, which do not all come before it")
        if section.kind != "cost" and self._heads.intersection(sources):
            raise NotImplementedError("it reads a detection layer; [route] past that layer")
        inputs = [self._values[n] for n in sources]
        modules = self._layer(section, inputs[0])
        if section.kind in ("yolo", "region", "detection"):
            self._heads.add(number)
        else:  # Only the first module changes the shape.
            self._values[number] = next(iter(modules.values()), nn.Identity())(*inputs)
        weighted = section.kind in ("convolutional", "connected", "local")
        default = "logistic" if weighted else "linear"
        activation = section.options.get("activation", default)
        if activation != "linear":
            if activation not in _ACTIVATIONS:
                raise NotImplementedError(f"the activation '{activation}' is not supported")
            modules[activation] = _ACTIVATIONS[activation]()
        for kind, module in modules.items():
            self.add_module(f"{kind}_{number}", module)
        self._steps.append((sources, [f"{kind}_{number}" for kind in modules]))

    def _layer(self, section: Section, x: torch.Tensor) -> dict[str, nn.Module]:
        """A section's modules. `x` has the shape of its first input."""
        integer, channels = section.integer, x.shape[1]
        module: nn.Module
        match section.kind:
            case "convolutional":
                return _convolution(section, channels)
            case "connected":
                outputs, normalised = integer("output", 1), section.flag("batch_normalize")
                dense = Connected(channels, outputs, (x.shape[2], x.shape[3]), bias=not normalised)
                norm = {"bn": nn.BatchNorm2d(outputs, BATCH_NORM_EPSILON)} if normalised else {}
                return {"connected": dense, **norm}
            case "local":
                module = Local(section, x.shape[1:])
            case "dropout" | "cost":
                return {}
            case "maxpool":
                size = integer("size", integer("stride", 1))
                padding = integer("padding", size - 1, least=0)
                module = _Apply(_max_pool, size=size, stride=_strides(section), padding=padding)
            case "avgpool":
                module = nn.AdaptiveAvgPool2d(1)
            case "upsample":
                scale = section.numbers("scale", "1")[0]
                module = _Apply(_upsample, stride=integer("stride", 2), scale=scale)
            case "reorg":
                module = _Apply(_reorg, stride=integer("stride", 1))
            case "route":
                groups = integer("groups", 1)
                module = _Apply(_route, groups=groups, group=integer("group_id", 0, least=0))
            case "shortcut":
                module = _Apply(_shortcut)
            case "sam" | "scale_channels":
                module = _Apply(torch.mul)
            case "softmax":
                if (temperature := section.numbers("temperature", "1")[0]) <= 0:
                    raise ValueError(f"'temperature' must be above 0, not {temperature:g}")
                module = _Apply(_softmax, groups=integer("groups", 1), temperature=temperature)
            case "detection":
                module = FirstHead(section, x.numel())
            case _:
                module = Head(section, channels, self.input_shape[1:])
        return {section.kind: module}

    def forward(self, image: torch.Tensor) -> torch.Tensor | tuple[torch.Tensor, ...]:
        last_use = {n: step for step, (sources, _) in enumerate(self._steps) for n in sources}
        values, heads = {-1: image}, []
        for number, (sources, names) in enumerate(self._steps):
            inputs = [values[source] for source in sources]
            values = {n: x for n, x in values.items() if last_use.get(n, -1) > number}
            for module in map(self.get_submodule, names):
                if isinstance(module, Head | FirstHead):
                    heads.append(module(*inputs))
                else:
                    inputs = [module(*inputs)]
            values[number] = inputs[0]
        if not heads:
            return inputs[0]
        return tuple(torch.cat(parts, 1) for parts in zip(*heads, strict=True))


def _strides(section: Section) -> tuple[int, int]:
    stride = section.integer("stride", 1)
    return section.integer("stride_y", stride), section.integer("stride_x", stride)


def _convolution(section: Section, channels: int) -> dict[str, nn.Module]:
    integer = section.integer
    filters, size = integer("filters", 1), integer("size", 1)
    dilation = integer("dilation", 1) if size > 1 else 1
    padding = size // 2 if section.flag("pad") else integer("padding", 0, least=0)
    if dilation > 1 and 2 * padding != size - 1:  # Darknet's output size ignores the dilation.
        raise NotImplementedError("'dilation' needs an odd size and pad=1")
    normalised = section.flag("batch_normalize") or section.flag("cbn")
    geometry = (size, _strides(section), padding * dilation, dilation, integer("groups", 1))
    modules: dict[str, nn.Module] = {
        "conv": nn.Conv2d(channels, filters, *geometry, not normalised)
    }
    return modules | ({"bn": nn.BatchNorm2d(filters, BATCH_NORM_EPSILON)} if normalised else {})
