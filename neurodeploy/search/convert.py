"""`convert`, and the choice of settings that it makes by itself."""

import warnings
from collections.abc import Callable
from typing import Any

import torch

from neurodeploy.analysis.frontier import FRONTIER
from neurodeploy.ann.defaults import plain_torch
from neurodeploy.ann.ops import needs_frames
from neurodeploy.ann.spiking import is_spiking_module
from neurodeploy.conversion.codes import for_collectives
from neurodeploy.conversion.converter import Attempt, Converter
from neurodeploy.conversion.devices import find_device, run_on
from neurodeploy.conversion.imported.trained import convert_module
from neurodeploy.conversion.job import Job, open_job
from neurodeploy.conversion.settings import Settings
from neurodeploy.data.preprocessing import Preprocessing
from neurodeploy.results.progress import say
from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.files import PathLike
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.hardware import load_chip

from .defaults import by_default, for_recurrent, for_streams, is_open
from .fewest_steps import fewest_steps
from .goals import samples_needed

NEUTRAL = {"seed", "task", "stock", "time_axis"}
"""Settings that leave the conversion a default one."""

Strategy = Callable[[Converter, Settings], Attempt]


def carry_out(job: Job, strategy: Strategy, device: str | torch.device, stated: bool) -> Network:
    """Convert, and say what was lost. A useless network is an error unless it was `stated`."""

    @plain_torch()
    def work(device: torch.device) -> Network:
        converter = Converter(job, device)
        with torch.inference_mode(False), torch.enable_grad():  # Whatever the caller has set.
            network, held_out = strategy(converter, job.settings)
        if (tuning := network.metadata["conversion"]["tuning"])["skipped"]:
            warnings.warn(
                f"{tuning['skipped']} of {tuning['rounds']} rounds of tuning were skipped, because "
                "a mixed or shifted sample took a potential out of the chip's range.",
                stacklevel=2,
            )
        if weights := network.metadata["conversion"].get("trained_weights"):
            say("Of {total:,} trained integer weights, {kept:,} are unchanged.".format(**weights))
        if FRONTIER in network.metadata:  # It holds the goal that the user set.
            say(str(held_out))
        else:
            held_out.announce(stated, lambda: converter.explain(network))
        return network

    return run_on(find_device(device), work)


def convert(
    model: Any,
    calibration: Any,
    *,
    device: str | torch.device = "auto",
    preprocessing: Preprocessing | dict[str, Any] | None = None,
    chip: PathLike = "loihi2",
    **stated: Any,
) -> Network:
    """Convert a trained model to a spiking network. The model is left as it was.

    Some of the calibration samples are held out, to measure what the network loses.

    Args:
        model: A torch or Keras model, or an .onnx, .pt2, .tflite, .keras, .h5 or Darknet .cfg file.
            An snnTorch, SpikingJelly or Sinabs module keeps its neurons (docs/importing.md).
        calibration: A few hundred typical inputs, as the model takes them. No labels are needed.
        device: "cuda" calibrates and tunes on a GPU. "auto" is "cpu".
        preprocessing: How image files become inputs, to be kept with the network. By default
            that of `calibration`, if `open_data` made it.
        chip: A chip's name or TOML file, whose number formats the network gets.
        stated: Any of `Settings`, such as `steps`, `spikes` or `method`.
    """
    if is_spiking_module(model):
        return convert_module(model, calibration, stated, chip, preprocessing)
    target = load_chip(chip)
    settings = Settings.stated(**{"formats": target.formats} | stated)
    chosen = bool(stated.keys() - NEUTRAL)
    strategy: Strategy = Converter.attempt if chosen else by_default
    if not target.programmable:  # Rate codes are all that it can run.
        if settings.stock and settings.framed:
            raise NeuroDeployError(f"The chip '{chip}' has no graded neurons. Leave out spikes.")
        strategy = Converter.attempt
    elif settings.stock and is_open(settings, set(stated)):
        strategy = by_default
    least_held = 0
    if stated.get("steps") == "auto":
        strategy, least_held = fewest_steps, samples_needed(settings.agreement)
    job = open_job(model, calibration, settings, preprocessing, least_held)
    if collectives := needs_frames(job.graph):
        for_collectives(settings, collectives, target.programmable)
    if job.settings.framed and not chosen and (job.recurrence or not collectives):
        strategy = for_recurrent
    elif job.settings.remembers:
        strategy = for_recurrent if job.recurrence else for_streams
    return carry_out(job, strategy, device, chosen)
