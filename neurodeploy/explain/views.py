"""What the ANN and the spiking network each make of one image."""

from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from torch import nn

from neurodeploy.runtime.backends import Backend, simulate
from neurodeploy.tasks.detection.boxes import OVERLAP, Boxes, decode
from neurodeploy.training import Detector
from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.network import Network

from .maps import eigen_cam, occlusion

MASK = "saliency.mask"

Observed = tuple[list[np.ndarray], dict[str, np.ndarray]]
"""A batch's boxes and scores, and the values of the layers that were asked for."""


def activation_layers(model: nn.Module) -> list[str]:
    kinds = (nn.ReLU, nn.LeakyReLU, nn.SiLU)
    named = (name for name, module in model.named_modules() if isinstance(module, kinds))
    return [name for name in named if not name.startswith("saliency.channels")]


@dataclass(frozen=True)
class Ann:
    detector: Detector
    name = "ANN"

    def __call__(self, batch: np.ndarray, layers: Collection[str] = ()) -> Observed:
        values = {}

        def keep(name: str, module: nn.Module, inputs: Any, output: Any) -> None:
            values[name] = output.cpu().numpy()

        with ExitStack() as hooks:
            for name in layers:
                module = self.detector.model.get_submodule(name)
                hooks.enter_context(module.register_forward_hook(partial(keep, name)))
            return self.detector.outputs(batch), values


@dataclass(frozen=True)
class Spiking:
    """A layer's values are its spike counts, in the ANN's units."""

    network: Network
    backend: Backend
    threads: int | None
    name = "SNN"

    def check(self, detector: Detector, layers: Collection[str]) -> None:
        outputs = detector.outputs(np.zeros((1, *detector.shape), np.float32))
        own = [each.source_shape for each in self.network.inputs], self.network.tail.output_shapes
        if own != ([detector.shape], [each.shape[1:] for each in outputs]):
            raise NeuroDeployError("The spiking network was converted from another model.")
        for name in set(layers) - {layer.name for layer in self.network.layers}:
            raise NeuroDeployError(
                f"The spiking network has no layer {name}. Pass another --layer."
            )

    def __call__(self, batch: np.ndarray, layers: Collection[str] = ()) -> Observed:
        run = simulate(self.network, batch, self.backend, self.threads, record=bool(layers))
        wanted = (layer for layer in self.network.layers if layer.name in layers)
        values = {x.name: x.values(run.spike_counts[x.name], self.network.steps) for x in wanted}
        return list(run.outputs), values


def look(
    network: Ann | Spiking,
    image: np.ndarray,
    layers: list[str],
    occlude: bool,
    confidence: float,
) -> tuple[Boxes, dict[str, np.ndarray]]:
    """The boxes, and the maps by name. `layers` is Eigen-CAM's layer, and perhaps `MASK`."""
    outputs, values = network(image[None], layers)
    maps = {"Eigen-CAM": eigen_cam(values[layers[0]][0])}
    if occlude:
        maps["Occlusion"] = occlusion(lambda batch: network(batch)[0][1], image)
    if MASK in values:
        maps["Saliency mask"] = values[MASK][0, 0].clip(0, 1)
    return decode(outputs, confidence, OVERLAP)[0], maps
