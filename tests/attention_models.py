"""Small models with norms and attention, each with the shape of one sample."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn


class Vit(nn.Module):
    def __init__(self, width=12, heads=2):
        super().__init__()
        self.heads, self.patches = heads, nn.Conv2d(3, width, 4, 4)
        self.token = nn.Parameter(torch.randn(1, 1, width))
        self.positions = nn.Parameter(0.3 * torch.randn(1, 7, width))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.qkv, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 20), nn.GELU(), nn.Linear(20, width))
        self.head = nn.Linear(width, 5)

    def forward(self, x):
        x = self.patches(x).flatten(2).transpose(1, 2)
        x = torch.cat([self.token.expand(len(x), -1, -1), x], 1) + self.positions
        parts = self.qkv(self.norms[0](x)).unflatten(-1, (3, self.heads, -1))
        seen = F.scaled_dot_product_attention(*parts.permute(2, 0, 3, 1, 4).unbind(0))
        x = x + self.mix(seen.transpose(1, 2).flatten(2))
        x = x + self.mlp(self.norms[1](x))
        return self.head(self.norms[2](x)[:, 0])


class Encoder(nn.Module):
    """torch's own layers, with the tokens first unless `batch_first`."""

    def __init__(self, batch_first, mask, **options):
        super().__init__()
        self.batch_first, self.embed = batch_first, nn.Linear(4, 8)
        layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=batch_first, **options)
        self.encoder = nn.TransformerEncoder(layer, 1, enable_nested_tensor=False)
        self.register_buffer("mask", mask)
        self.head = nn.Linear(8, 3)

    def forward(self, x):
        x = self.embed(x)
        if self.batch_first:
            return self.head(self.encoder(x, self.mask, is_causal=False))
        return self.head(self.encoder(x.transpose(0, 1), self.mask, is_causal=True).mean(0))


class SpeltRms(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.rand(width) + 0.5)

    def forward(self, x):
        return self.weight * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))


class Llama(nn.Module):
    """RMSNorm, rotary positions, shared keys and SwiGLU."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.RMSNorm(8), SpeltRms(8)
        self.query, self.key, self.value, self.gate, self.up = (
            nn.Linear(8, n, bias=False) for n in (16, 8, 8, 12, 12)
        )
        self.mix, self.down = nn.Linear(16, 8), nn.Linear(12, 8)
        self.register_buffer("angles", (torch.arange(5.0)[:, None] / torch.tensor([1, 9])).tile(2))

    def turned(self, x):
        first, second = x.chunk(2, -1)
        return x * self.angles.cos() + torch.cat([-second, first], -1) * self.angles.sin()

    def forward(self, x):
        y = self.first(x)
        q, k, v = (
            f(y).unflatten(-1, (-1, 4)).transpose(1, 2) for f in (self.query, self.key, self.value)
        )
        seen = F.scaled_dot_product_attention(
            self.turned(q), self.turned(k), v, is_causal=True, enable_gqa=True
        )
        x = x + self.mix(seen.transpose(1, 2).flatten(2))
        y = self.second(x)
        return x + self.down(F.silu(self.gate(y)) * self.up(y))


class Windows(nn.Module):
    """Shifted windows with a bias for each pair of places, and then merged patches."""

    def __init__(self):
        super().__init__()
        self.patches, self.norm, self.qkv = nn.Conv2d(3, 8, 2, 2), nn.LayerNorm(8), nn.Linear(8, 24)
        self.bias = nn.Parameter(torch.randn(2, 4, 4))
        self.register_buffer("mask", -100.0 * (torch.rand(4, 1, 4, 4) < 0.3) * (1 - torch.eye(4)))
        self.mix, self.merged, self.head = nn.Linear(8, 8), nn.LayerNorm(32), nn.Linear(32, 4)

    def forward(self, x):
        x = self.patches(x).permute(0, 2, 3, 1)
        y = self.norm(x).roll((-1, -1), (1, 2)).reshape(-1, 2, 2, 2, 2, 8).transpose(2, 3)
        q, k, v = self.qkv(y.reshape(-1, 4, 8)).unflatten(-1, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        scores = (q @ k.transpose(2, 3) / 2 + self.bias).unflatten(0, (-1, 4)) + self.mask
        y = self.mix((scores.flatten(0, 1).softmax(-1) @ v).transpose(1, 2).flatten(2))
        x = x + y.reshape(-1, 2, 2, 2, 2, 8).transpose(2, 3).reshape(x.shape).roll((1, 1), (1, 2))
        x = torch.cat([x[:, a::2, b::2] for a in (0, 1) for b in (0, 1)], -1)
        return self.head(self.merged(x).mean((1, 2)))


class ConvNext(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.spatial = nn.Conv2d(3, 8, 2, 2), nn.Conv2d(8, 8, 3, padding=1, groups=8)
        self.mlp = nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 8))
        self.gains = nn.Parameter(torch.rand(3, 8) + 0.2)
        self.head = nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 4))

    def forward(self, x):
        x = self.stem(x)
        x = x - x.mean(1, keepdim=True)
        x = x / torch.sqrt(x.pow(2).mean(1, keepdim=True) + 1e-6)
        x = self.gains[0, :, None, None] * x + self.gains[1, :, None, None]
        y = self.mlp(self.spatial(x).permute(0, 2, 3, 1)) * self.gains[2]
        return self.head((x + y.permute(0, 3, 1, 2)).mean((2, 3)))


class Pooling(nn.Module):
    """One token asks the others, and channels attend to each other."""

    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Linear(4, 6), nn.Linear(6, 3)
        self.attention = nn.MultiheadAttention(6, 2, batch_first=True)

    def forward(self, x):
        x = self.embed(x)
        unit = F.normalize(x, dim=1)
        mixing = (3 * torch.einsum("bnc,bnd->bcd", unit, unit)).softmax(1)
        x = torch.einsum("...nc,...cd->...nd", x, mixing)
        return self.head(self.attention(x[:, :1], x, x)[0][:, 0])


class Text(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(20, 8), nn.Embedding(6, 8)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.head = nn.Linear(8, 3)

    def forward(self, ids):
        x = self.words(ids) + self.places(torch.arange(6))
        return self.head(self.layer(x, src_key_padding_mask=ids == 0)[:, 0])


def group_norms():
    return nn.Sequential(
        *(nn.Conv2d(3, 12, 3, padding=1), nn.GroupNorm(3, 12), nn.SiLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(12, 6, 3, padding=1), nn.InstanceNorm2d(6, affine=True), nn.ReLU()),
        *(nn.LayerNorm((6, 4, 4)), nn.Flatten(), nn.Linear(96, 4)),
    )


MODELS = {
    "vit": (Vit, (3, 8, 12)),
    "causal": (lambda: Encoder(False, nn.Transformer.generate_square_subsequent_mask(6)), (6, 4)),
    "banded": (
        lambda: Encoder(True, torch.ones(6, 6).triu(3).bool(), norm_first=True, activation="gelu"),
        (6, 4),
    ),
    "llama": (Llama, (5, 8)),
    "windows": (Windows, (3, 8, 8)),
    "convnext": (ConvNext, (3, 8, 8)),
    "pooling": (Pooling, (5, 4)),
    "text": (Text, (6,)),
    "group_norms": (group_norms, (3, 8, 8)),
}


def model_of(name):
    """Its norms have scales and shifts, as trained ones do."""
    torch.manual_seed(0)
    model = MODELS[name][0]().eval()
    for part in model.modules():
        for each in part.parameters() if "Norm" in type(part).__name__ else ():
            each.data += 0.3 * torch.randn_like(each)
    return model


def samples_for(name, count, seed=0):
    rng, shape = np.random.default_rng(seed), (count, *MODELS[name][1])
    if name == "text":
        return rng.integers(1, 20, shape) * (np.arange(6) < rng.integers(2, 7, (count, 1)))
    return rng.standard_normal(shape, np.float32)
