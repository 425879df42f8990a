"""`convert` for a module that was trained as a spiking network: it is imported, then quantised."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from neurodeploy.data.events import binned
from neurodeploy.results.progress import say
from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.files import PathLike
from neurodeploy_sim.core.formats import Formats
from neurodeploy_sim.core.network import IMPORTED, Network
from neurodeploy_sim.core.samples import batches, raw_batches
from neurodeploy_sim.hardware import load_chip

from . import quantise
from .modules import read_module
from .modules.assembly import Values
from .modules.running import KEPT_SAMPLES
from .samples import Samples, first_samples, random_samples, with_preprocessing

MODULE_SETTINGS = ("steps", "output")


def _values(samples: Samples) -> Values:
    arrays = [sample[0] for sample in samples]
    if any((x != np.rint(x)).any() for x in arrays):
        return "real numbers"
    low, high = min(x.min() for x in arrays), max(x.max() for x in arrays)
    if low < 0:
        return "signed spikes" if max(-low, high) == 1 else "real numbers"
    return "spikes" if high <= 1 else "counts" if high <= 127 else "real numbers"


def import_module(
    module: Any, data: Any, steps: int | None = None, output: int = 0
) -> tuple[Network, Samples]:
    """The floating-point network, and the samples that were read."""
    sizes: list[int] = []

    def one_by_one() -> Iterator[tuple[np.ndarray, ...]]:
        for x, *labels in raw_batches(binned(None, data), "calibration"):
            counts = {len(each) for each in labels if each.ndim == 1}
            if x.ndim > 2 and len(x) not in counts and x.shape[1] in counts:
                raise NeuroDeployError(
                    f"A batch has the shape {x.shape} and {x.shape[1]} labels, so its steps come "
                    "first. Give it as (samples, steps, ...): in Tonic, with batch_first=True."
                )
            if x.ndim < 2:
                raise NeuroDeployError(f"A batch has the shape {x.shape}, with no sample's axis.")
            sizes.append(len(x))
            yield from batches(x, [x.shape[1:]], 1, "calibration")

    samples = first_samples(one_by_one())
    if len(shapes := {sample[0].shape[2:] for sample in samples}) > 1:
        raise NeuroDeployError(f"The calibration samples differ in shape: {sorted(shapes)[:2]}.")
    few = [sample[0] for sample in samples[:: -(-len(samples) // KEPT_SAMPLES)]]
    shortest = min(x.shape[1] for x in few)
    tried = np.concatenate([x[:, :shortest] for x in few])
    network = read_module(module, tried, _values(samples), steps, output, sizes[0])
    origin, shape = network.metadata[IMPORTED], network.inputs[0].source_shape
    chosen = f" The output is the module's result {output} (output=)." * (origin["outputs"] > 1)
    say(
        f"Read the {origin['library']} module, which takes {origin['layout']}: {network.steps} "
        f"steps of {shape}, holding {origin['values']}.{chosen}"
    )
    return with_preprocessing(network, data), samples


def import_like(module: Any, network: Network) -> Network:
    """The module, read as it was when `network` was made from it."""
    origin = network.metadata.get(IMPORTED, {})
    if origin.get("format") != "module":
        raise NeuroDeployError(
            "The model is a spiking module, and the network was not converted from one. Pass what "
            "it was made from, or the module's convert(..., weight_bits=None)."
        )
    samples = np.concatenate([each[0] for each in random_samples(network)[:KEPT_SAMPLES]])
    samples = samples if origin["timed"] else samples[:, 0]
    options = origin["values"], network.steps, origin["output"], origin["batch_size"]
    return read_module(module, samples, *options)


def convert_module(
    module: Any, data: Any, settings: dict[str, Any], chip: PathLike, preprocessing: Any
) -> Network:
    allowed = [*MODULE_SETTINGS, "scaling", "weight_bits"]
    if load_chip(chip).formats != Formats():
        raise NeuroDeployError(f"A spiking module gets Loihi's number formats, and {chip} differs.")
    if unknown := (settings.keys() | ["preprocessing"] * bool(preprocessing)) - set(allowed):
        raise NeuroDeployError(
            f"The model is a spiking network already, so '{min(unknown)}' does not apply. "
            f"It takes {', '.join(allowed)}."
        )
    if (bits := settings.get("weight_bits", 8)) not in (8, None):
        raise NeuroDeployError(f"weight_bits is {bits!r}. A spiking module takes 8 or None.")
    reading = {name: settings[name] for name in MODULE_SETTINGS if name in settings}
    network, samples = import_module(module, data, **reading)
    return quantise(network, samples, settings.get("scaling")) if bits else network
