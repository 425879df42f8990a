"""Small seeded torch modules, one for each kind of network and each spelling that users write.

`ZOO[name]` is a factory and the shape of each input, without the batch axis.
"""

import warnings
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn import BatchNorm2d, Conv2d, Flatten, Linear, ReLU, Sequential

from neurodeploy.ann.source import open_model

IMAGE = (3, 12, 12)
ZOO = {}


class Net(nn.Module):
    """`forward(self, x)` as a function, with the layers that it uses."""

    def __init__(self, forward, **layers):
        super().__init__()
        self.compute = forward
        for name, layer in layers.items():
            self.add_module(name, layer)

    def forward(self, x):
        return self.compute(self, x)


def apply(function):
    return Net(lambda _, x: function(x))


def seeded(build):
    """A model with weights that keep activations near 1, and BatchNorms that do something."""
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        model = build()
        for layer in model.modules():
            if isinstance(layer, nn.modules.conv._ConvNd | Linear):
                nn.init.kaiming_normal_(layer.weight)
            elif isinstance(layer, nn.modules.batchnorm._BatchNorm):
                signs = torch.where(torch.arange(layer.num_features) % 4 == 1, -1, 1)
                layer.weight.uniform_(0.6, 1.2).mul_(signs)
                layer.bias.normal_(0.1, 0.2)
                layer.running_mean.normal_(0, 0.2)
                layer.running_var.uniform_(0.7, 1.5)
            elif isinstance(layer, nn.PReLU):
                layer.weight.uniform_(0.05, 0.4)
    return model.eval()


def add(name, build, *shapes, training=False):
    ZOO[name] = (lambda: seeded(build).train(training), shapes or (IMAGE,))


def member(*shapes, training=False):
    return lambda build: add(build.__name__, build, *shapes, training=training)


def samples(name, count=4, seed=0):
    """One float32 array for each of a model's inputs."""
    random = np.random.default_rng(seed)
    return tuple(random.standard_normal((count, *shape), np.float32) for shape in ZOO[name][1])


@cache
def opened(name):
    """The model as it is read. Tracing takes longer than most tests, so they share this."""
    return open_model(ZOO[name][0](), samples(name))


def export_onnx(name, path, *, dynamo=False, opset=None, batch=None):
    """Export with either of torch's exporters. Without `batch`, the batch axis is dynamic."""
    factory, shapes = ZOO[name]
    example = tuple(torch.zeros(batch or 2, *shape) for shape in shapes)
    options = {"input_names": [f"input{number}" for number in range(len(shapes))]}
    if batch is None and dynamo:
        options["dynamic_shapes"] = [{0: torch.export.Dim.DYNAMIC}] * len(shapes)
    elif batch is None:
        options["dynamic_axes"] = {each: {0: "batch"} for each in options["input_names"]}
    with warnings.catch_warnings(action="ignore"):
        model = factory().eval()
        torch.onnx.export(
            model, example, path, dynamo=dynamo, opset_version=opset, verbose=False, **options
        )
    return path


def conv(inputs, outputs, kernel=3, stride=1, groups=1, activation=ReLU):
    layer = Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return Sequential(layer, BatchNorm2d(outputs), activation())


def head(channels):
    return Sequential(nn.AdaptiveAvgPool2d(1), Flatten(), Linear(channels, 5))


def residual(*layers):
    return Net(lambda m, x: x + m.body(x), body=Sequential(*layers))


def between(name, *layers, channels=8):
    """Add a network with `layers` between two convolutions."""
    add(name, lambda: Sequential(conv(3, 8), *(each() for each in layers), Conv2d(channels, 4, 1)))


class OwnReLU(ReLU):
    pass


ACTIVATIONS = {
    "relu": ReLU,
    "relu_function": lambda: apply(F.relu),
    "relu_method": lambda: apply(lambda x: x.relu()),
    "relu_in_place": lambda: apply(lambda x: (x.relu_(), x)[1]),
    "relu_subclass": OwnReLU,
    "relu_clamp": lambda: apply(lambda x: x.clamp(min=0)),
    "relu_maximum": lambda: apply(lambda x: torch.max(x, torch.zeros_like(x))),
    "relu_where": lambda: apply(lambda x: torch.where(x > 0, x, 0.0)),
    "relu_mask": lambda: apply(lambda x: x * (x > 0).float()),
    "relu6": nn.ReLU6,
    "hardtanh": nn.Hardtanh,
    "leaky_relu": lambda: nn.LeakyReLU(0.1),
    "prelu": lambda: nn.PReLU(8),
    "silu": nn.SiLU,
    "silu_by_hand": lambda: apply(lambda x: x * torch.sigmoid(x)),
    "hardswish": nn.Hardswish,
    "hardswish_by_hand": lambda: apply(lambda x: x * F.relu6(x + 3) / 6),
    "hardsigmoid": nn.Hardsigmoid,
    "gelu": nn.GELU,
    "gelu_tanh": lambda: nn.GELU("tanh"),
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
    "elu": nn.ELU,
    "selu": nn.SELU,
    "mish": nn.Mish,
    "softplus": nn.Softplus,
}
for _name, _kind in ACTIVATIONS.items():
    add(_name, lambda k=_kind: Sequential(conv(3, 8, activation=k), Conv2d(8, 4, 3, padding=1)))

between("max_pool", lambda: nn.MaxPool2d(2))
between("max_pool_padded", lambda: nn.MaxPool2d(3, 2, 1))
between("max_pool_ceil", lambda: nn.MaxPool2d(3, 2, ceil_mode=True))
between("max_pool_stride_1", lambda: nn.MaxPool2d((3, 2), 1, (1, 0)))
between("max_pool_global", lambda: apply(lambda x: x.amax((2, 3), keepdim=True)))
between("average_pool_padded", lambda: nn.AvgPool2d(3, 2, 1))
between("average_pool_ceil", lambda: nn.AvgPool2d(3, 2, 1, True, count_include_pad=False))
between("adaptive_average_uneven", lambda: nn.AdaptiveAvgPool2d((5, 7)))
between("adaptive_max_uneven", lambda: nn.AdaptiveMaxPool2d((5, 3)))
between("upsample_nearest", lambda: nn.Upsample(scale_factor=2))
between("upsample_bilinear", lambda: nn.Upsample(scale_factor=2, mode="bilinear"))
between("upsample_corners", lambda: nn.Upsample((17, 20), mode="bilinear", align_corners=True))
between("pixel_shuffle", lambda: nn.PixelShuffle(2), channels=2)
between("pad_reflect", lambda: nn.ReflectionPad2d((1, 2, 0, 1)), lambda: Conv2d(8, 8, 3), ReLU)
between("pad_constant", lambda: nn.ConstantPad2d((1, 0, 2, 1), 0.5), lambda: Conv2d(8, 8, 3), ReLU)
between("conv_oblong", lambda: Conv2d(8, 8, (1, 3), (2, 1), (0, 2), bias=False), ReLU)
between("conv_grouped", lambda: Conv2d(8, 8, (3, 2), groups=2), ReLU)
between("conv_dilated", lambda: Conv2d(8, 8, 3, padding=2, dilation=(2, 3)), ReLU)
between("conv_same_even", lambda: Conv2d(8, 8, (2, 4), padding="same"), ReLU)
between("conv_uncovered", lambda: Conv2d(8, 8, 2, stride=3), ReLU)
between("conv_transposed", lambda: nn.ConvTranspose2d(8, 8, (3, 2), 2, (1, 0), (1, 0), 2), ReLU)
between("norm_after_relu", lambda: BatchNorm2d(8), lambda: Conv2d(8, 8, 3, padding=1), ReLU)
between("norm_before_pool", lambda: BatchNorm2d(8), lambda: nn.MaxPool2d(3, 2, 1))
add("norm_first", lambda: Sequential(BatchNorm2d(3), conv(3, 8), head(8)))


@member((20,))
def mlp():
    hidden = [Linear(20, 24), nn.BatchNorm1d(24), ReLU(), Linear(24, 16, bias=False), ReLU()]
    return Sequential(*hidden, Linear(16, 5), nn.LogSoftmax(1))


@member(training=True)
def left_training():
    return Sequential(conv(3, 8), nn.Dropout2d(), nn.Identity(), conv(8, 8), nn.Dropout(), head(8))


@member()
def shared_relu():
    def forward(m, x):
        return m.c(m.relu(m.b(m.relu(m.a(x)))))

    return Net(forward, a=Conv2d(3, 8, 3), b=Conv2d(8, 8, 3), c=head(8), relu=ReLU(inplace=True))


@member((3, 8, 12))
def vgg():
    features = [conv(3, 8), conv(8, 8), nn.MaxPool2d(2), conv(8, 12), nn.MaxPool2d(2), Flatten()]
    return Sequential(*features, Linear(72, 24), ReLU(), Linear(24, 5), nn.Softmax(1))


@member((8, 10, 3))
def channels_last():
    def forward(m, x):
        return m.fc(m.body(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).flatten(1))

    return Net(forward, body=Sequential(conv(3, 8), conv(8, 6, stride=2)), fc=Linear(120, 5))


@member()
def resnet():
    def forward(m, x):
        x = m.stem(x)
        out = m.narrow(x)
        out += F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, 2, 2))
        x = F.relu(m.plain(F.relu(out)))
        x = F.relu(m.wide(x) + m.project(x))
        x = F.avg_pool2d(x, int(x.size()[3]))
        return m.fc(x.view(x.size(0), -1))

    def branch(inputs, outputs, stride):
        return Sequential(conv(inputs, outputs, 3, stride), conv(outputs, outputs)[:2])

    blocks = {"narrow": branch(8, 12, 2), "plain": residual(branch(12, 12, 1))}
    blocks |= {"wide": branch(12, 16, 2), "project": conv(12, 16, 1, 2)[:2]}
    return Net(forward, stem=conv(3, 8), fc=Linear(16, 5), **blocks)


def inverted(activation, *extra):
    expand, depthwise = conv(8, 16, 1, activation=activation), conv(16, 16, 3, 1, 16, activation)
    return Sequential(expand, depthwise, *extra, conv(16, 8, 1)[:2])


@member()
def mobilenet_v2():
    stem, last = conv(3, 8, 3, 2, activation=nn.ReLU6), conv(8, 16, 1, activation=nn.ReLU6)
    return Sequential(stem, inverted(nn.ReLU6), residual(inverted(nn.ReLU6)), last, head(16))


@member()
def mobilenet_v3():
    gate = Sequential(Conv2d(16, 8, 1), ReLU(), Conv2d(8, 16, 1), nn.Hardsigmoid())
    excite = Net(lambda m, x: x * m.gate(x.mean((2, 3), keepdim=True)), gate=gate)
    stem = conv(3, 8, 3, 2, activation=nn.Hardswish)
    return Sequential(stem, residual(inverted(nn.Hardswish, excite)), conv(8, 16, 1), head(16))


@member()
def squeeze_excite():
    def forward(m, x):
        x = m.stem(x)
        return m.head(x * m.gate(x.mean((2, 3))).view(-1, 8, 1, 1).expand_as(x))

    gate = Sequential(Linear(8, 6), ReLU(), Linear(6, 8), nn.Sigmoid())
    return Net(forward, stem=conv(3, 8), gate=gate, head=Sequential(conv(8, 8), head(8)))


@member()
def attention_mask():
    def forward(m, x):
        x = m.stem(x)
        return m.last(x * torch.sigmoid(m.mask(x)))

    return Net(forward, stem=conv(3, 8), mask=Conv2d(8, 1, 3, padding=1), last=Conv2d(8, 4, 3))


@member()
def attention_over_channels():
    def forward(m, x):
        x = m.stem(x)
        summary = torch.cat([x.mean(1, keepdim=True), x.max(1, keepdim=True)[0]], 1)
        return m.last(x * m.mask(summary).sigmoid())

    return Net(forward, stem=conv(3, 8), mask=Conv2d(2, 1, 3, padding=1), last=Conv2d(8, 4, 3))


@member()
def shufflenet():
    def unit(m, x):
        kept, changed = x.chunk(2, dim=1)
        x = torch.cat([kept, m.branch(changed)], 1)
        batch, _, height, width = x.shape
        return x.view(batch, 2, 6, height, width).transpose(1, 2).reshape(batch, -1, height, width)

    branches = [Sequential(conv(6, 6, 1), conv(6, 6, groups=6)[:2], conv(6, 6, 1)) for _ in "ab"]
    return Sequential(conv(3, 12, 3, 2), *(Net(unit, branch=b) for b in branches), head(12))


@member()
def densenet():
    def layer(inputs):
        body = Sequential(BatchNorm2d(inputs), ReLU(), Conv2d(inputs, 4, 3, padding=1, bias=False))
        return Net(lambda m, x: torch.cat([x, m.body(x)], 1), body=body)

    transition = [BatchNorm2d(16), ReLU(), Conv2d(16, 8, 1), nn.AvgPool2d(2)]
    last = [layer(8), BatchNorm2d(12), ReLU(), head(12)]
    return Sequential(Conv2d(3, 8, 3), layer(8), layer(12), *transition, *last)


@member()
def unet():
    def forward(m, x):
        top = m.down1(x)
        middle = m.down2(F.max_pool2d(top, 2))
        x = m.up2(torch.cat([middle, m.grow(m.bottom(F.max_pool2d(middle, 2)))], 1))
        x = m.up1(torch.cat([top, F.interpolate(x, scale_factor=2, mode="bilinear")], 1))
        return torch.sigmoid(m.last(x))

    down = {"down1": conv(3, 6), "down2": conv(6, 8), "bottom": conv(8, 12)}
    up = {"grow": nn.ConvTranspose2d(12, 8, 2, 2), "up2": conv(16, 6), "up1": conv(12, 6)}
    return Net(forward, last=Conv2d(6, 1, 1), **down, **up)


@member((3, 16, 16))
def yolo():
    def decode(x):
        batch, _, height, width = x.shape
        y = x.view(batch, 2, 7, height, width).permute(0, 1, 3, 4, 2).sigmoid()
        grid = torch.meshgrid(torch.arange(width), torch.arange(height), indexing="xy")
        centres = (y[..., :2] + torch.stack(grid, -1)) / width
        sizes = (y[..., 2:4] * 2) ** 2 * torch.tensor([0.2, 0.3])
        return torch.cat([centres, sizes, y[..., 5:] * y[..., 4:5]], -1).view(batch, -1, 6)

    def forward(m, x):
        fine = F.max_pool2d(m.a(x), 2)
        coarse = m.b(fine)
        coarse = m.c(torch.cat([coarse, F.max_pool2d(coarse, 3, 1, 1)], 1))
        fine = m.d(torch.cat([F.interpolate(coarse, scale_factor=2), fine], 1))
        return torch.cat([decode(m.large(coarse)), decode(m.small(fine))], 1)

    sizes = {"a": (3, 8), "b": (8, 8, 3, 2), "c": (16, 8, 1), "d": (16, 8)}
    body = {key: conv(*size, activation=ACTIVATIONS["leaky_relu"]) for key, size in sizes.items()}
    return Net(forward, large=Conv2d(8, 14, 1), small=Conv2d(8, 14, 1), **body)


@member((2, 30))
def conv1d():
    first = [nn.Conv1d(2, 8, 5, padding=2), nn.BatchNorm1d(8), ReLU(), nn.MaxPool1d(2)]
    second = [nn.Conv1d(8, 8, 3, dilation=2), ReLU(), nn.AvgPool1d(2)]
    third = [nn.ConvTranspose1d(8, 6, 4, 2, 1), ReLU(), nn.AdaptiveAvgPool1d(2)]
    return Sequential(*first, *second, *third, Flatten(), Linear(12, 5))


@member((6, 10))
def dense_on_rows():
    return Sequential(Linear(10, 12), ReLU(), Linear(12, 3))


@member()
def two_readers():
    return Net(lambda m, x: m.c(m.a(x) + m.b(x)), a=conv(3, 8), b=conv(3, 8, 1), c=head(8))


@member()
def two_outputs():
    def forward(m, x):
        x = m.stem(x)
        return m.boxes(x) * 40 + 100, m.classes(x)

    return Net(forward, stem=conv(3, 8), classes=head(8), boxes=Conv2d(8, 4, 3, 2))


class TwoInputs(nn.Module):
    def __init__(self):
        super().__init__()
        self.image = Sequential(conv(3, 8), nn.AdaptiveAvgPool2d(1), Flatten())
        self.table = Sequential(Linear(7, 8), ReLU())
        self.joint = Sequential(Linear(16, 12), ReLU(), Linear(12, 5))

    def forward(self, image, table):
        return self.joint(torch.cat([self.image(image), self.table(table)], 1))


add("two_inputs", TwoInputs, IMAGE, (7,))
