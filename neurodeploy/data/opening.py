"""Tells what kind of data a path holds, and opens it in a model's units."""

from dataclasses import replace
from pathlib import Path

from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.files import PathLike
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.sequences import Sequences, sample_shapes

from .dataset import STATE_SCALE, Dataset, stored_preprocessing
from .events import bin_length_of, event_files, recordings_in
from .integers import ByInput, stored_integers
from .preprocessing import Preprocessing, Shape
from .ranges import Ranges
from .sources import ArrayFile, EventData, ImageFolder, Recordings, TableFile

_FILES: dict[str, type[ArrayFile | ImageFolder]] = {
    **dict.fromkeys((".npy", ".npz"), ArrayFile),
    **dict.fromkeys((".csv", ".tsv"), TableFile),
}


def open_any_scale(
    path: PathLike,
    model_input: Shape | dict[str, Shape],
    steps: Preprocessing | None = None,
    limit: int | None = None,
) -> Dataset:
    """As `open_data`, for a reader to which the values' units do not matter."""
    if limit is not None and limit < 1:
        raise NeuroDeployError(f"limit must be at least 1, not {limit}.")
    shapes = model_input if isinstance(model_input, dict) else {"input": tuple(model_input)}
    if (items := recordings_in(path)) is not None:
        path = Path(f"<{type(path).__name__}>")
    elif not (path := Path(path)).exists():
        raise NeuroDeployError(f"The data {path} does not exist.")
    if items is not None or (items := event_files(path)):
        if len(shapes) > 1 or not len(items):
            raise NeuroDeployError(f"{path} must hold recordings, for a model with one input.")
        return EventData(path, items, next(iter(shapes.values())), steps or Preprocessing(), limit)
    kind = _FILES.get(path.suffix.lower(), ImageFolder) if path.is_file() else ImageFolder
    if kind is ImageFolder:
        from .recordings import find_recordings

        if files := find_recordings(path):
            return Recordings(path, files, shapes, steps or Preprocessing(), limit)
    return kind(path, shapes, steps or Preprocessing(), limit)


def open_data(
    path: PathLike,
    model_input: Network | Dataset | Shape | dict[str, Shape],
    preprocessing: Preprocessing | None = None,
    limit: int | None = None,
    bin_length: float | None = None,
    integers: ByInput = (),
) -> Dataset:
    """Open a .npy, .npz or .csv file, an image, a video, a sound, events, or a folder of such.

    `model_input` is the shape of one sample, or shapes by name for several inputs. Or it is a
    network, or its calibration data: their preprocessing is then the default, and data in other
    units is refused unless `preprocessing` has a scale. `limit` takes a fixed random choice,
    or for a recurrent model, whose frames must follow each other, the first.

    In place of the path may stand arrays of events, or one of Tonic's data sets. Events are counted
    in bins of `bin_length` seconds: by default the network's stored length, or its `dt`.
    `integers` are a quantised model's, which a network and its calibration data know already.
    """
    known, usual, remedy, in_order = None, Preprocessing(), "", False
    if isinstance(model_input, Network):
        known, usual = Ranges.stored_in(model_input), stored_preprocessing(model_input)
        remedy, usual = STATE_SCALE, replace(usual, bin_length=bin_length_of(model_input))
        integers, in_order = stored_integers(model_input), model_input.is_recurrent
        frames = {source.name: source.source_shape for source in model_input.inputs}
        model_input = sample_shapes(frames, Sequences.stored_in(model_input))
    elif isinstance(model_input, Dataset):
        known, usual = model_input.calibration_ranges, model_input.preprocessing
        integers, in_order = model_input.integers, model_input.in_order
        model_input = dict(zip(model_input.input_names, model_input.shapes, strict=True))
    steps = preprocessing or usual
    if bin_length is None:
        bin_length = steps.bin_length or usual.bin_length
    data = open_any_scale(path, model_input, replace(steps, bin_length=bin_length), limit)
    data = data.dequantised(integers)
    if in_order:
        data.rows = range(data.stored)[:limit]
    if data.bits == 16 and not (known and known.bits == 16):
        data.require_full_depth()
    if not (preprocessing and preprocessing.scale):
        data.require_like(known, remedy)
    return data
