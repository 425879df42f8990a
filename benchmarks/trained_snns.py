"""NeuroBench's two snnTorch networks: their spikes in floating point, and in the chip's integers.

python -m benchmarks.trained_snns [speech] [waving]
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import snntorch.utils
import torch
from safetensors.torch import load_file
from torch import nn

import neurodeploy as nd
from neurodeploy.tasks.held_out import output_error
from neurodeploy_exporters.lava import needs_microcode

from .models import DATA

SCALINGS = "weight", None


def _leaky(last: bool = False) -> nn.Module:
    """The files hold each layer's beta and threshold."""
    return snntorch.Leaky(0.5, init_hidden=True, output=last)


def keywords(data: Path) -> nn.Module:
    layers: list[nn.Module] = [nn.Flatten()]
    for inputs, outputs in ((20, 256), (256, 256), (256, 256), (256, 35)):
        layers += [nn.Linear(inputs, outputs), _leaky(outputs == 35)]
    module = nn.Sequential(*layers)
    module.load_state_dict(load_file(data / "trained_snns/keywords.safetensors"))
    return module


def gestures(data: Path) -> nn.Module:
    module = nn.Sequential()
    for number, (inputs, outputs) in enumerate(((2, 16), (16, 32), (32, 64)), 1):
        module.add_module(f"conv{number}", nn.Conv2d(inputs, outputs, 5, padding="same"))
        module.add_module(f"pool{number}", nn.MaxPool2d(2))
        module.add_module(f"lif{number}", _leaky())
    module.add_module("flatten", nn.Flatten())
    module.add_module("linear1", nn.Linear(1024, 11))
    module.add_module("lif4", _leaky(last=True))
    module.load_state_dict(load_file(data / "trained_snns/gestures.safetensors"))
    return module


def speech(data: Path) -> tuple[np.ndarray, np.ndarray]:
    """The first 40 seconds, and 423 overlapping windows of the other 20."""
    inputs = np.load(data / "trained_snns/keywords_inputs.npz")["inputs"].astype(np.float32)
    rest = inputs[40:].reshape(-1, 20)
    return inputs[:40], np.stack([rest[at : at + 200] for at in range(0, len(rest) - 200, 9)])


def waving(data: Path, samples: int = 300) -> tuple[np.ndarray, np.ndarray]:
    """Two blobs that swing or circle, as a camera that reports changes sees them. 60 are seen."""
    rng, frames = np.random.default_rng(0), np.zeros((samples, 150, 2, 32, 32), np.float32)
    rows, columns = np.mgrid[:32, :32]
    for sample in frames:
        angle = np.arange(151)[:, None, None] * rng.uniform(0.15, 0.6) * rng.choice([-1, 1])
        light = np.zeros((151, 32, 32))
        for _ in range(rng.integers(1, 3)):
            (y, x), (tall, wide) = rng.uniform(7, 25, 2), rng.uniform(0, 6, 2)
            y, x = y + tall * np.sin(angle + rng.uniform(0, 6.3)), x + wide * np.cos(angle)
            light += np.exp(-((rows - y) ** 2 + (columns - x) ** 2) / rng.uniform(4, 16))
        change = np.diff(light, axis=0) * rng.uniform(30, 120)
        sample[:] = rng.poisson(np.stack([-change, change], 1).clip(0))
    return frames[:60], frames[60:]


def in_snntorch(module: nn.Module, inputs: np.ndarray) -> np.ndarray:
    """The last layer's spikes, by sample and step."""
    snntorch.utils.reset(module)
    with torch.no_grad():
        steps = torch.from_numpy(inputs).unbind(1)
        return torch.stack([module(each)[0] for each in steps], 1).numpy()


def measure(module: nn.Module, seen: np.ndarray, unseen: np.ndarray) -> None:
    source, theirs = nd.convert(module, seen, weight_bits=None), in_snntorch(module, unseen)
    last = source.layers[-1].name
    trains, events = [], 0
    for part in np.array_split(unseen, 16):
        run = nd.simulate(source, part, record="spikes")
        trains.append(run.spikes[last])
        events += (run.accumulates + run.macs).sum()
    ours = np.concatenate(trains)
    same, wanted = (ours == theirs).all(axis=(1, 2)), theirs.mean(axis=1)
    answers = np.mean(ours.sum(1).argmax(1) == wanted.argmax(1))
    print(f"Floating point: the same spikes in {same.sum()} of {len(same)}, answers {answers:.1%}")
    print(f"snnTorch's answers by class: {np.bincount(wanted.argmax(1)).tolist()}")
    for scaling in SCALINGS:
        network = nd.quantise(source, seen, scaling)
        run = nd.simulate(network, unseen)
        agreement = np.mean(run.answered & (run.output.argmax(1) == wanted.argmax(1)))
        print(
            f"{scaling or 'default: ' + network.metadata['conversion']['scaling']}: agreement "
            f"{agreement:.1%}, error {output_error([run.output], [wanted]):.3f}, events "
            f"{(run.accumulates + run.macs).sum() / events:.2f} times the source's, "
            f"{len(needs_microcode(network))} layers need microcode"
        )


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "The network loses")
    for network, inputs in ((keywords, speech), (gestures, waving)):
        if inputs.__name__ in (sys.argv[1:] or [inputs.__name__]):
            print(f"{network.__name__}, on {inputs.__name__}")
            measure(network(DATA), *inputs(DATA))
