"""MobileNetV2, MobileNetV3-small and EfficientNet-B0, built around timm's trained weights."""

from functools import partial

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn


def timm_weights(repository):
    return load_file(hf_hub_download(f"timm/{repository}", "model.safetensors"))


def _convolution(weights, name, norm=None, stride=1):
    kernel = weights[f"{name}.weight"]
    outputs, inputs, size, _ = kernel.shape
    groups = outputs if name.endswith("_dw") else 1
    conv = nn.Conv2d(inputs * groups, outputs, size, stride, size // 2, 1, groups, norm is None)
    parts = {name: conv} | ({norm: nn.BatchNorm2d(outputs)} if norm else {})
    for prefix, part in parts.items():
        part.load_state_dict({key: weights[f"{prefix}.{key}"] for key in part.state_dict()})
    return nn.Sequential(*parts.values())


class SqueezeExcite(nn.Sequential):
    def forward(self, x):
        return x * super().forward(x.mean((2, 3), keepdim=True))


class Residual(nn.Sequential):
    def forward(self, x):
        out = super().forward(x)
        return out + x if out.shape[1:] == x.shape[1:] else out


def _block(weights, name, stride, activation, excitation):
    conv = partial(_convolution, weights)
    if f"{name}.conv.weight" in weights:
        return nn.Sequential(conv(f"{name}.conv", f"{name}.bn1"), activation())
    expands, norms = f"{name}.conv_pwl.weight" in weights, (f"{name}.bn{n}" for n in (1, 2, 3))
    parts = [conv(f"{name}.conv_pw", next(norms)), activation()] if expands else []
    parts += [conv(f"{name}.conv_dw", next(norms), stride), activation()]
    if f"{name}.se.conv_reduce.weight" in weights:
        reduce, expand = conv(f"{name}.se.conv_reduce"), conv(f"{name}.se.conv_expand")
        parts.append(SqueezeExcite(reduce, excitation[0](), expand, excitation[1]()))
    return Residual(*parts, conv(f"{name}.conv_pw{'l' * expands}", next(norms)))


def _network(repository, strides, activation, excitation=None, relu_stages=0):
    weights = timm_weights(repository)
    parts = [_convolution(weights, "conv_stem", "bn1", 2), activation()]
    blocks = {tuple(map(int, key.split(".")[1:3])) for key in weights if key.startswith("blocks")}
    for stage, index in sorted(blocks):
        stride, own = 1 if index else strides[stage], nn.ReLU if stage < relu_stages else activation
        parts.append(_block(weights, f"blocks.{stage}.{index}", stride, own, excitation))
    pool, normed = nn.AdaptiveAvgPool2d(1), "bn2.weight" in weights
    head = [_convolution(weights, "conv_head", "bn2" if normed else None), activation()]
    classifier = nn.Linear(*reversed(weights["classifier.weight"].shape))
    with torch.no_grad():
        classifier.weight.copy_(weights["classifier.weight"])
        classifier.bias.copy_(weights["classifier.bias"])
    parts += [*head, pool] if normed else [pool, *head]
    return nn.Sequential(*parts, nn.Flatten(), classifier).eval()


def mobilenet_v2():
    return _network("mobilenetv2_100.ra_in1k", (1, 2, 2, 2, 1, 2, 1), nn.ReLU6)


def mobilenet_v3_small():
    strides, excitation = (2, 2, 2, 1, 2, 1), (nn.ReLU, nn.Hardsigmoid)
    return _network("mobilenetv3_small_100.lamb_in1k", strides, nn.Hardswish, excitation, 2)


def efficientnet_b0():
    return _network(
        "efficientnet_b0.ra_in1k", (1, 2, 2, 2, 1, 2, 1), nn.SiLU, (nn.SiLU, nn.Sigmoid)
    )
