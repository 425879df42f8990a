"""The saliency detector's backbones, and their pretrained weights.

Each family names its first convolution (`STEM`), its classifier (`UNUSED`) and the blocks that a
slim backbone lacks (`DEEP`). `PACE` is its share of the learning rate.
"""

import re
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from neurodeploy.runs import Recipe
from neurodeploy_sim.core.errors import NeuroDeployError

from .blocks import Weights
from .convnext import ConvNeXt
from .mobile import MobileNet
from .resnet import UNTRAINED, ResNet, Stages

Backbone = ResNet | MobileNet | ConvNeXt

_MEAN, _DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
"""ImageNet's, by colour."""


def _family(weights: Weights) -> type[Backbone]:
    families = {f"{each.STEM}.weight": each for each in (MobileNet, ConvNeXt)}
    return next((each for stem, each in families.items() if stem in weights), ResNet)


def shaped_like(weights: Weights) -> Backbone:
    """An untrained backbone that takes these weights."""
    family = _family(weights)
    return ResNet(Stages.of(weights)) if family is ResNet else family(weights)  # type: ignore[arg-type]


def _fetch(name: str) -> Path:
    from huggingface_hub import hf_hub_download

    if name.lower().endswith(".safetensors"):
        return Path(name)
    try:
        return Path(hf_hub_download(name, "model.safetensors"))
    except Exception as error:  # The client's errors have no common base.
        raise NeuroDeployError(
            f"The backbone '{name}' could not be fetched from Hugging Face "
            f"({type(error).__name__}). Name one there, such as {Recipe.backbone}, or a "
            f".safetensors file, or start untrained with {' or '.join(UNTRAINED)}."
        ) from None


def _for_grey(weights: dict[str, torch.Tensor], stem: str) -> None:
    """Make the first layer take grey from 0 to 1, in place of three normalised colours."""
    kernel = weights[f"{stem}.weight"].float() / _DEVIATION
    shift = (kernel * _MEAN).sum((1, 2, 3))
    weights[f"{stem}.weight"] = kernel.sum(1, keepdim=True)
    if f"{stem}.bias" in weights:
        weights[f"{stem}.bias"] = weights[f"{stem}.bias"] - shift
    else:
        weights["bn1.running_mean"] = weights["bn1.running_mean"] + shift


def backbone(name: str, slim: bool = False) -> Backbone:
    """One of `UNTRAINED`, or timm's weights on Hugging Face or in a .safetensors file."""
    if name in UNTRAINED:
        return ResNet(UNTRAINED[name])
    try:
        stored = load_file(_fetch(name))
        family = _family(stored)
        dropped = f"{family.UNUSED}|{family.DEEP}" if slim else family.UNUSED
        weights = {key: x for key, x in stored.items() if not re.match(dropped, key)}
        _for_grey(weights, family.STEM)
        network = shaped_like(weights)
        own = network.state_dict()
        # Small ConvNeXts store their dense layers as 1 x 1 convolutions.
        network.load_state_dict({key: x.reshape_as(own[key]) for key, x in weights.items()})
    except (LookupError, RuntimeError, SafetensorError):
        raise NeuroDeployError(
            f"'{name}' is no plain ResNet, MobileNetV2, EfficientNet or ConvNeXt with timm's "
            f"names, such as {Recipe.backbone}."
        ) from None
    return network
