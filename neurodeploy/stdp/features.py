"""The feature extractor: trains layer by layer without labels, then runs the network it made."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from math import inf
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
from numpy.lib import format as npy
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from neurodeploy.results.progress import track
from neurodeploy.runtime.backends import Backend, simulate
from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.layers import Input
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.simulation import decode

from .coding import CHANNELS, grey_images, input_for, network_input, spike_trains
from .events import Events, Stack
from .learning import initial_weights, learn, presentation_order
from .network import build_network
from .presets import Coding, Features, Preset, Stage, preset_named, require_choice

BATCH_VALUES = 1 << 20
THRESHOLD_SAMPLES = 256
THRESHOLD_SHARE = 0.5
"""For spike features, a layer that never fires gets this share of its median pooled potential."""


def coding_of(network: Network) -> Coding:
    """The coding that a network was trained with. It is stored in its .nir file."""
    try:
        coding = Coding(**network.metadata["stdp"])
    except (KeyError, TypeError):
        raise NeuroDeployError("This network was not trained by STDP.") from None
    shapes = [source.shape for source in network.inputs]
    if shapes != [(CHANNELS, coding.size, coding.size)] or network.steps != coding.steps:
        raise NeuroDeployError("The network's input does not fit its stored coding.")
    return coding


def _batches(images: Any, coding: Coding) -> Iterable[np.ndarray]:
    grey = grey_images(images, coding.size)
    size = max(BATCH_VALUES // (coding.steps * CHANNELS * coding.size**2), 1)
    return track([grey[at : at + size] for at in range(0, len(grey), size)], "Running images")


def _events(images: Any, coding: Coding, source: Input) -> Iterator[Events]:
    return (Events.of(spike_trains(batch, coding, source)) for batch in _batches(images, coding))


def encoded_batches(network: Network, images: Any) -> Iterator[np.ndarray]:
    coding = coding_of(network)
    return (network_input(batch, coding) for batch in _batches(images, coding))


def encode(network: Network, images: Any) -> np.ndarray:
    """Images as this network's input, for `simulate`, `energy`, `latency` and `export`."""
    return np.concatenate(list(encoded_batches(network, images)))


def save_encoded(network: Network, images: np.ndarray, path: Path) -> None:
    """`encode` into a .npz file, a batch at a time: spikes take many times the images' memory."""
    first = encode(network, images[:1])
    header = npy.header_data_from_array_1_0(first) | {"shape": (len(images), *first.shape[1:])}
    with (
        ZipFile(path, "w", ZIP_DEFLATED) as archive,
        archive.open("inputs.npy", "w", force_zip64=True) as file,
    ):
        npy.write_array_header_1_0(file, header)
        for batch in encoded_batches(network, images):
            file.write(batch.tobytes())


def simulated_features(network: Network, images: Any, backend: Backend) -> np.ndarray:
    """The network's output for each image, from one of the back ends."""
    return simulate(network, encoded_batches(network, images), backend).output


def event_driven_features(network: Network, images: Any) -> np.ndarray:
    """The same numbers, sooner, for a network that is as `build_network` made it."""
    stack, last = Stack(network.layers), network.layers[-1].name
    readout = network.readout_weights(network.steps)
    batches = _events(images, coding_of(network), network.inputs[0])
    return np.concatenate([decode(network, {last: stack.read_out(b)}, readout) for b in batches])


def random_start(
    preset: Preset, images: int, random_state: Any
) -> tuple[Input, list[tuple[np.ndarray, np.ndarray]]]:
    """All that chance decides: the Poisson seed, and each stage's weights and order of images."""
    seed = int(check_random_state(random_state).randint(1 << 31))
    starts, channels = [], CHANNELS
    for number, stage in enumerate(preset.stages, 1):
        rng = np.random.default_rng([seed, number])
        starts.append(
            (initial_weights(stage, channels, rng), presentation_order(stage, images, rng))
        )
        channels = stage.maps
    return input_for(preset.coding, seed), starts


class StdpFeatures(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A scikit-learn transformer from images to the features of a network that learns by STDP.

    `X` holds grey or colour images of any size and scale, or flattened square ones. Labels are
    never used. `learn=False` keeps the random initial weights, as a control.

    After `fit`, `network_` is the spiking network whose output `transform` returns; a `backend`
    makes that back end compute it. `weights_` has each layer's weights from 0 to 1, and
    `convergence_` its rows of (images seen, mean of w (1 - w)).
    """

    def __init__(
        self,
        preset: str | Preset = "paper",
        features: Features = "potentials",
        learn: bool = True,
        random_state: Any = 0,
        backend: Backend | None = None,
    ) -> None:
        self.preset = preset
        self.features = features
        self.learn = learn
        self.random_state = random_state
        self.backend = backend

    def fit(self, X: Any, y: Any = None) -> "StdpFeatures":
        require_choice("features", self.features, Features)
        preset = preset_named(self.preset)
        images = grey_images(X, preset.coding.size)
        source, starts = random_start(preset, len(images), self.random_state)
        weights: list[np.ndarray] = []
        curves = []
        for number, (stage, (fresh, order)) in enumerate(
            zip(preset.stages, starts, strict=True), 1
        ):
            if self.learn and stage.presentations:
                shown, order = np.unique(order, return_inverse=True)
                events = self._arriving(source, weights, images[shown])
                if not len(events.neurons):
                    raise NeuroDeployError(
                        f"No spike reaches layer S{number}: the images are blank, or too plain "
                        "for the thresholds before it."
                    )
                curves.append(learn(fresh, stage, events, order, f"S{number}"))
            else:
                curves.append(np.empty((0, 2)))
            weights.append(fresh)
        self.weights_, self.convergence_, self._source = weights, curves, source
        self.network_ = self.network_for(self.features, images)
        return self

    def stages_for(self, features: Features, X: Any) -> tuple[Stage, ...]:
        """The preset's stages, with the last threshold that this kind of features needs.

        Spikes need a finite one. If the preset has none, the training images `X` set it.
        """
        require_choice("features", features, Features)
        *earlier, last = preset_named(self.preset).stages
        if features == "potentials":
            last = replace(last, threshold=inf)
        elif last.threshold == inf:
            spread = X[:: -(-len(X) // THRESHOLD_SAMPLES)]
            potentials = event_driven_features(self.network_for("potentials", X), spread)
            last = replace(last, threshold=THRESHOLD_SHARE * float(np.median(potentials)))
        return (*earlier, last)

    def network_for(self, features: Features, X: Any) -> Network:
        """The learnt weights as a network that gives either kind of features."""
        check_is_fitted(self, "weights_")
        coding, stages = preset_named(self.preset).coding, self.stages_for(features, X)
        return build_network(self._source, coding, stages, self.weights_)

    def transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "network_")
        if self.backend is None:
            return event_driven_features(self.network_, X)
        return simulated_features(self.network_, X, self.backend)

    @property
    def _n_features_out(self) -> int:
        return self.network_.tail.nodes[-1].shape[0]

    def _arriving(self, source: Input, weights: list[np.ndarray], images: np.ndarray) -> Events:
        """The spikes that leave the layers trained so far."""
        preset, done = preset_named(self.preset), len(weights)
        batches = _events(images, preset.coding, source)
        if not done:
            return Events.joined(batches)
        frozen = Stack(build_network(source, preset.coding, preset.stages[:done], weights).layers)
        return Events.joined(frozen.spikes(batch, done) for batch in batches)
