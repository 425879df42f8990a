"""DeiT-tiny and ConvNeXt-atto, with the names that timm's trained weights have."""

from collections import OrderedDict

import torch
import torch.nn.functional as F
from torch import nn

from .mobile_nets import timm_weights

EPSILON = 1e-6


def _chain(**parts):
    return nn.Sequential(OrderedDict(parts))


def _trained(model, repository):
    model.load_state_dict(timm_weights(repository))
    return model.eval()


class Attention(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.qkv, self.proj = (
            heads,
            nn.Linear(width, 3 * width),
            nn.Linear(width, width),
        )

    def forward(self, x):
        parts = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        return self.proj(F.scaled_dot_product_attention(*parts).transpose(1, 2).flatten(2))


class EncoderBlock(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width, EPSILON), nn.LayerNorm(width, EPSILON)
        self.attn, wide = Attention(width, heads), 4 * width
        self.mlp = _chain(fc1=nn.Linear(width, wide), act=nn.GELU(), fc2=nn.Linear(wide, width))

    def forward(self, x):
        x = x + self.attn(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class VisionTransformer(nn.Module):
    def __init__(self, width, heads, depth):
        super().__init__()
        self.patch_embed = _chain(proj=nn.Conv2d(3, width, 16, 16))
        self.cls_token, self.pos_embed = (nn.Parameter(torch.empty(1, n, width)) for n in (1, 197))
        self.blocks = nn.Sequential(*(EncoderBlock(width, heads) for _ in range(depth)))
        self.norm, self.head = nn.LayerNorm(width, EPSILON), nn.Linear(width, 1000)

    def forward(self, x):
        patches = self.patch_embed(x).flatten(2).transpose(1, 2)
        x = torch.cat([self.cls_token.expand(len(x), -1, -1), patches], 1) + self.pos_embed
        return self.head(self.norm(self.blocks(x))[:, 0])


class ChannelNorm(nn.LayerNorm):
    def __init__(self, width):
        super().__init__(width, EPSILON)

    def forward(self, x):
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class ConvNextBlock(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.conv_dw = nn.Conv2d(width, width, 7, padding=3, groups=width)
        self.norm, self.gamma = ChannelNorm(width), nn.Parameter(torch.empty(width))
        widen, narrow = nn.Conv2d(width, 4 * width, 1), nn.Conv2d(4 * width, width, 1)
        self.mlp = _chain(fc1=widen, act=nn.GELU(), fc2=narrow)

    def forward(self, x):
        return x + self.mlp(self.norm(self.conv_dw(x))) * self.gamma[:, None, None]


def deit_tiny():
    return _trained(VisionTransformer(192, 3, 12), "deit_tiny_patch16_224.fb_in1k")


def convnext_atto():
    stages = []
    for width, depth in ((40, 2), (80, 2), (160, 6), (320, 2)):
        halve = [ChannelNorm(width // 2), nn.Conv2d(width // 2, width, 2, 2)] if stages else []
        blocks = nn.Sequential(*(ConvNextBlock(width) for _ in range(depth)))
        stages.append(_chain(downsample=nn.Sequential(*halve), blocks=blocks))
    head = _chain(
        pool=nn.AdaptiveAvgPool2d(1),
        norm=ChannelNorm(320),
        flatten=nn.Flatten(),
        fc=nn.Linear(320, 1000),
    )
    stem = nn.Sequential(nn.Conv2d(3, 40, 4, 4), ChannelNorm(40))
    model = _chain(stem=stem, stages=nn.Sequential(*stages), head=head)
    return _trained(model, "convnext_atto.d2_in1k")
