"""A file or folder of samples, read lazily as batches in a model's own layout and units."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice, repeat, starmap
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.files import PathLike
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.samples import LABEL_KEYS, Batch, input_keys, keys_among, raw_batches
from neurodeploy_sim.core.sequences import Sequences, sample_shapes

from .arrays import StoredArray, array_names
from .chunks import JUDGED_SAMPLES, chunk_size
from .events import BinnedEvents, bin_length_of, event_files, recordings_in
from .integers import ByInput, Integers, stored_integers
from .preprocessing import Preprocessing, Shape, is_pixels
from .ranges import Ranges, measures

if TYPE_CHECKING:
    from .classes import ClassOrder
    from .labels import LabelFile, Order
    from .recordings import Recording

MEASURED_SAMPLES = 256
"""The calibration's ranges come from so many of a file's samples."""
FULL_DEPTH = 1 << 14
"""16-bit values that stay below this may be those of a sensor with fewer bits."""
STATE_SCALE = "A stated --scale (Preprocessing's scale) always applies: 1/255 is usual for pixels."


def label_file_of(folder: Path) -> Path | None:
    """The file of labels that lies in a folder of images, or beside it."""
    folder = folder.resolve()
    usual = (folder / "labels.csv", folder / "labels.txt", folder.parent / f"{folder.name}.csv")
    return next(filter(Path.is_file, usual), None) if folder.is_dir() else None


class Dataset:
    """An iterable of batches that can be read again and again. `open_data` makes one.

    `rows` are the places, among all the stored samples, of those that it yields.
    """

    input_names: Sequence[str] = ("input",)
    in_order = False
    """Whether it is for a recurrent model."""
    integers: ByInput = ()
    """Those that the model takes. Stored values of their type need no other preprocessing."""
    _own: ByInput = ()

    def __init__(
        self,
        path: Path,
        stored: int,
        shapes: Sequence[Shape],
        steps: Preprocessing,
        limit: int | None,
    ) -> None:
        self.path, self.shapes, self.preprocessing = path, shapes, steps
        self.stored = stored
        self.rows: np.ndarray | range = range(stored)
        if limit is not None and limit < stored:
            # Not the first few, because samples are often sorted by class.
            self.rows = np.sort(np.random.default_rng(0).choice(stored, limit, replace=False))
        self.batch_size = min(chunk_size(sum(map(prod, shapes))), 64)

    @property
    def samples(self) -> int:
        return len(self.rows)

    @property
    def names(self) -> list[str]:
        """What to call each sample: its file, or its row."""
        return [str(row) for row in self.rows]

    @property
    def head(self) -> Batch:
        """The first batch, with one array for each of the model's inputs."""
        return next(raw_batches(self))[: len(self.shapes)]

    def __iter__(self) -> Iterator[np.ndarray | Batch]:
        raise NotImplementedError

    @property
    def _bits(self) -> int | None:
        """8 or 16 for pixels."""
        raise NotImplementedError

    def _peaks(self) -> Iterator[float]:
        """The greatest of the stored 16-bit values, a few samples at a time."""
        raise NotImplementedError

    @property
    def _dtypes(self) -> list[str]:
        """Of each input's stored values."""
        return ["uint8"] if self._bits == 8 else []

    @property
    def _steps(self) -> Preprocessing:
        """For pixels, which `_real` takes the rest of the way if they are the model's integers."""
        return self.preprocessing.unscaled() if any(self._own) else self.preprocessing

    def _real(self, pixels: np.ndarray) -> np.ndarray:
        return own.dequantised(pixels) if (own := next(iter(self._own), None)) else pixels

    def dequantised(self, integers: ByInput) -> Self:
        """The same data for a model that takes `integers`.

        Unsigned ones may be pixels as well, so a stated scale, mean or std goes first for them.
        """
        if tuple(integers) == tuple(self.integers):
            return self
        twin, steps = self._unmeasured(), self.preprocessing
        stated = steps.scale is not None or steps.normalises
        twin.integers = integers
        twin._own = [
            own if own and own.dtype == dtype and not (stated and dtype[0] == "u") else None
            for own, dtype in zip(integers, self._dtypes, strict=False)
        ]
        return twin

    def _unmeasured(self) -> Self:
        twin = copy.copy(self)
        for measured in ("ranges", "calibration_ranges"):
            vars(twin).pop(measured, None)
        return twin

    def _only(self, places: np.ndarray) -> Self:
        part = copy.copy(self)
        part.rows = np.asarray(self.rows)[places]
        return part

    @property
    def bits(self) -> int | None:
        """8 or 16 if the values are pixels, and their type gives their scale."""
        steps = self.preprocessing
        return None if steps.scale or steps.scan or steps.clahe or any(self._own) else self._bits

    def measured(self, most: int) -> Ranges:
        """The ranges of at most `most` samples, from all over the data."""
        chosen = np.random.default_rng(0).choice(self.samples, min(most, self.samples), False)
        steps, part = self.preprocessing, self._only(np.sort(chosen))
        part.preprocessing = replace(steps, mean=(0,), std=(1,))
        steps = Preprocessing() if any(self._own) else steps
        raw, prepared = [], []
        for batch in (each[: len(self.shapes)] for each in raw_batches(part)):
            raw.append(list(map(measures, batch)))
            prepared.append(list(map(measures, map(steps.centred, batch, self.shapes))))
        before, after = (Ranges.of_measures(each).prepared for each in (raw, prepared))
        return Ranges(after, before, steps, self.bits)

    @cached_property
    def ranges(self) -> Ranges:
        return self.measured(JUDGED_SAMPLES)

    @cached_property
    def calibration_ranges(self) -> Ranges:
        return self.measured(MEASURED_SAMPLES)

    def require_full_depth(self, unit: int = 1) -> None:
        """Refuse 16-bit values that may have fewer bits. `scale` counts in `unit`s of them."""
        peak = 0.0
        for each in self._peaks():
            if (peak := max(peak, each)) >= FULL_DEPTH:
                return
        if peak:
            depths = [bits for bits in (8, 10, 12, 14) if peak < 1 << bits][:2]
            choices = ", ".join(f"{unit}/{(1 << n) - 1} for {n} bits" for n in [*depths, 16])
            raise NeuroDeployError(
                f"{self.path} holds 16-bit values that reach only {peak:.0f}, so their depth is in "
                f"doubt. State --scale (Preprocessing's scale): {choices}, or {unit} to keep "
                "them as they are."
            )

    def require_like(self, calibration: Ranges | None, remedy: str = "") -> None:
        if calibration and (problem := self.ranges.problem(calibration)):
            raise NeuroDeployError(f"{self.path}: {problem} {remedy}".strip())

    def _from_file(self, file: "LabelFile") -> np.ndarray:
        raise NotImplementedError

    def _own_labels(self, column: str | int | None, listed: bool) -> np.ndarray | None:
        """Those that the data holds itself. `listed` says that the user listed the classes."""
        raise NotImplementedError

    def _stated(
        self, file: PathLike | None, column: str | int | None, order: "Order | None", listed: bool
    ) -> np.ndarray | None:
        from .labels import LabelFile

        if file := file or label_file_of(self.path):
            table = file if isinstance(file, LabelFile) else LabelFile(file, column, order)
            return self._from_file(table)
        return self._own_labels(column, listed)

    def stated_labels(
        self,
        file: PathLike | None = None,
        column: str | int | None = None,
        order: "Order | None" = None,
    ) -> np.ndarray | None:
        """For all stored samples, the numbers or names in `file` or in the data itself."""
        return self._stated(file, column, order, listed=False)

    def labels(
        self,
        outputs: int,
        file: PathLike | None = None,
        classes: PathLike | Sequence[str] | None = None,
        *,
        column: str | int | None = None,
        order: "Order | None" = None,
        class_order: "ClassOrder | None" = None,
    ) -> np.ndarray | None:
        """Class numbers for a model with `outputs` classes, from `file` or from the data itself.

        `classes` has the classes' names in the model's order, or is a file of them. Without it,
        `class_order` sorts them as "numeric" or as "text". See `LabelFile` for the others.
        """
        from .classes import class_numbers, read_classes

        names = None if classes is None else read_classes(classes, outputs)
        found = self._stated(file, column, order, listed=bool(names))
        if found is None:
            return None
        if found.dtype.kind == "U" or (class_order and found.size == len(found)):
            folders = self.path.is_dir() and not (file or label_file_of(self.path))
            labels = list(map(str, found.ravel()))
            found = class_numbers(labels, outputs, names, class_order, folders)
        return found[self.rows]


class ArrayFile(Dataset):
    def __init__(
        self, path: Path, shapes: dict[str, Shape], steps: Preprocessing, limit: int | None
    ) -> None:
        self._names = array_names(path) if path.suffix.lower() == ".npz" else []
        self.input_names = list(shapes)
        self.arrays = [StoredArray(path, name) for name in self._choose(path, list(shapes))]
        first, shape = self.arrays[0], next(iter(shapes.values()))
        for array, wanted in zip(self.arrays, shapes.values(), strict=True):
            if array.dtype.kind == "U":
                raise NeuroDeployError(f"{path} holds text, not numbers.")
            if array.shape == wanted:
                array.shape = (1, *wanted)
        if len({array.shape[0] for array in self.arrays}) > 1:
            raise NeuroDeployError(f"The arrays in {path} differ in length.")
        super().__init__(path, first.shape[0], list(shapes.values()), steps, limit)
        head = next(first.blocks(range(min(self.stored, 16)), 16))
        self.preprocessing = replace(steps, for_pixels=is_pixels(first.dtype))
        self._prepare(head, shape)
        if steps.made(head, shape):
            self.preprocessing = Preprocessing()

    def _choose(self, path: Path, inputs: list[str]) -> Sequence[str | None]:
        if path.suffix.lower() == ".npz":
            return input_keys(self._names, inputs, str(path))
        if len(inputs) > 1:
            raise NeuroDeployError(
                f"The model has several inputs. Pass a .npz file with the arrays {inputs}."
            )
        return [None]

    def _prepare(self, block: np.ndarray, shape: Shape, own: Integers | None = None) -> np.ndarray:
        try:
            if own:
                return own.dequantised(self.preprocessing.unscaled().array(block, shape))
            return self.preprocessing.array(block, shape)
        except NeuroDeployError as error:
            raise NeuroDeployError(f"{self.path}: {error}") from None

    def __iter__(self) -> Iterator[np.ndarray | Batch]:
        readers = [array.blocks(self.rows, self.batch_size) for array in self.arrays]
        for number, blocks in enumerate(zip(*readers, strict=True)):
            batch = tuple(map(self._prepare, blocks, self.shapes, self._own or repeat(None)))
            for array in batch:
                finite = np.isfinite(array).reshape(len(array), -1).all(axis=1)
                if not finite.all():
                    row = self.rows[number * self.batch_size + finite.argmin()]
                    raise NeuroDeployError(
                        f"Sample {row} of {self.path} holds NaN or infinity. Remove or repair it."
                    )
            yield batch if len(batch) > 1 else batch[0]

    @property
    def _dtypes(self) -> list[str]:
        return [array.dtype.name for array in self.arrays]

    @property
    def _bits(self) -> int | None:
        dtype = self.arrays[0].dtype
        return 8 * dtype.itemsize if is_pixels(dtype) else None

    def _peaks(self) -> Iterator[float]:
        return (block.max() for block in self.arrays[0].blocks(range(self.stored), self.batch_size))

    def _from_file(self, file: "LabelFile") -> np.ndarray:
        return file.for_rows(self.stored)

    def _own_labels(self, column: str | int | None, listed: bool) -> np.ndarray | None:
        from .labels import AmbiguousLabels

        others = [name for name in self._names if all(name != each.name for each in self.arrays)]
        keys = keys_among(others, LABEL_KEYS if column is None else [str(column).casefold()])
        if len(keys) > 1 or (column is not None and not keys):
            raise AmbiguousLabels(
                f"Which array of {self.path} holds the labels? Besides the samples it has "
                f"{others}. Name one with --label-column (column=)."
            )
        found = StoredArray(self.path, keys[0]).read() if keys else None
        if found is not None and len(found) != self.stored:
            raise NeuroDeployError(
                f"{self.path} has {len(found)} labels for {self.stored} samples."
            )
        return found


def _only_input(shapes: dict[str, Shape]) -> Shape:
    if len(shapes) > 1:
        raise NeuroDeployError(
            f"The model has several inputs. Pass a .npz file with the arrays {list(shapes)}."
        )
    return next(iter(shapes.values()))


class ImageFolder(Dataset):
    """A folder of images, or a single one. `paths` are the files that it yields."""

    def __init__(
        self, path: Path, shapes: dict[str, Shape], steps: Preprocessing, limit: int | None
    ) -> None:
        from .images import find_images, is_image

        if not path.is_dir() and not is_image(path):
            raise NeuroDeployError(
                f"{path} is not data. Pass a .npy or .npz file, an image, a video, a WAV file or "
                "a folder of such files."
            )
        shape = _only_input(shapes)
        files, root = (find_images(path), path) if path.is_dir() else ([path], path.parent)
        self._all_names = [file.relative_to(root).as_posix() for file in files]
        super().__init__(path, len(files), [shape], replace(steps, for_pixels=True), limit)
        self.paths = [files[row] for row in self.rows]

    @property
    def names(self) -> list[str]:
        return [self._all_names[row] for row in self.rows]

    def __iter__(self) -> Iterator[np.ndarray]:
        from .images import open_image

        for start in range(0, self.samples, self.batch_size):
            images = map(open_image, self.paths[start : start + self.batch_size])
            yield np.stack(
                [self._real(self._steps.image(image, self.shapes[0])) for image in images]
            )

    def letterboxed(self) -> Self:
        """The same images letterboxed, unless their preprocessing says otherwise."""
        if self.preprocessing.letterbox is not None:
            return self
        twin = self._unmeasured()
        twin.preprocessing = replace(self.preprocessing, letterbox=True)
        return twin

    @cached_property
    def _bits(self) -> int:
        from .images import open_image

        return 16 if open_image(self.paths[0]).mode == "F" else 8

    def _peaks(self) -> Iterator[float]:
        from .images import open_image

        for image in map(open_image, self.paths[:: -(-self.samples // MEASURED_SAMPLES)]):
            yield np.rint(np.asarray(image).max() * 257) if image.mode == "F" else 0

    def require_full_depth(self, unit: int = 257) -> None:
        super().require_full_depth(unit)  # An image's values run to 255, whatever its depth.

    def _only(self, places: np.ndarray) -> Self:
        part = super()._only(places)
        part.paths = [self.paths[place] for place in places]
        return part

    def _from_file(self, file: "LabelFile") -> np.ndarray:
        return file.for_images(self._all_names)

    def _own_labels(self, column: str | int | None, listed: bool) -> np.ndarray | None:
        return _folder_labels(self.path, self._all_names, column, listed)


def _folder_labels(
    path: Path, names: list[str], column: str | int | None, listed: bool
) -> np.ndarray | None:
    """The folder that each file lies in, if there is a folder a class."""
    from .classes import refuse_splits

    if column is not None:
        raise NeuroDeployError(
            f"{path} has no table with a column {column!r}. Name one with --labels."
        )
    folders = [name.partition("/")[0] for name in names if "/" in name]
    if not listed:
        refuse_splits(path, folders)
    if len(set(folders)) < 2:
        return None
    if len(folders) < len(names):
        loose = next(name for name in names if "/" not in name)
        raise NeuroDeployError(f"{path / loose} lies in no class's folder. Move it.")
    return np.array(folders)


class EventData(Dataset):
    """Event recordings in files, or in memory, whose labels then come with their batches."""

    def __init__(
        self, path: Path, items: Any, shape: Shape, steps: Preprocessing, limit: int | None
    ) -> None:
        super().__init__(path, len(items), [shape], steps, limit)
        self.recordings, self.batch_size = BinnedEvents(items, shape, steps.bin_length), 1
        root, self._all_names = path if path.is_dir() else path.parent, list[str]()
        if path.exists():
            self._all_names = [file.relative_to(root).as_posix() for file in items]
        self.recordings.read(0)

    @property
    def names(self) -> list[str]:
        return [self._all_names[row] for row in self.rows] if self._all_names else super().names

    def __iter__(self) -> Iterator[Batch]:
        for counts, *label in map(self.recordings.read, self.rows):
            yield self.preprocessing.array(counts.astype(np.float32), self.shapes[0]), *label

    @property
    def _bits(self) -> None:
        return None

    def _from_file(self, file: "LabelFile") -> np.ndarray:
        return file.for_images(self._all_names) if self._all_names else file.for_rows(self.stored)

    def _own_labels(self, column: str | int | None, listed: bool) -> np.ndarray | None:
        if self._all_names:
            return _folder_labels(self.path, self._all_names, column, listed)
        found = [batch[1] for batch in self.recordings if batch[1:]]
        return np.concatenate(found) if len(found) == self.stored else None


class Recordings(Dataset):
    """Video or sound files. A sample is a frame, and a `limit` takes the first ones."""

    def __init__(
        self,
        path: Path,
        files: list[Path],
        shapes: dict[str, Shape],
        steps: Preprocessing,
        limit: int | None,
    ) -> None:
        from .recordings import open_recordings

        self.recordings = open_recordings(files, shape := _only_input(shapes), steps)
        stored = sum(each.length for each in self.recordings)
        super().__init__(path, stored, [shape], self.recordings[0].steps, None)
        self.rows = range(stored)[:limit]

    def chosen(self) -> Iterator[tuple["Recording", np.ndarray]]:
        """Each recording, with the numbers of the frames that it gives."""
        rows = np.asarray(self.rows)
        for each in self.recordings:
            if len(own := rows[(rows >= 0) & (rows < each.length)]):
                yield each, own
            rows = rows - each.length

    @property
    def names(self) -> list[str]:
        root = self.path if self.path.is_dir() else self.path.parent
        files = ((x.path.relative_to(root).as_posix(), own) for x, own in self.chosen())
        return [f"{file}:{number}" for file, own in files for number in own]

    def _batches(self, recording: "Recording", numbers: np.ndarray) -> Iterator[np.ndarray]:
        from .recordings import chosen_frames

        frames = chosen_frames(recording, numbers)
        samples = (self._real(recording.prepare(each, self._steps)) for each in frames)
        while batch := list(islice(samples, self.batch_size)):
            yield np.stack(batch)

    def clips(self) -> Iterator[Iterator[np.ndarray]]:
        """Each file's batches."""
        return starmap(self._batches, self.chosen())

    def __iter__(self) -> Iterator[np.ndarray]:
        return chain.from_iterable(self.clips())

    @property
    def _bits(self) -> int | None:
        return 8 if self.preprocessing.for_pixels else None

    def _only(self, places: np.ndarray) -> Self:
        """A video's first frames stand for others, which would take decoding all in between."""
        return super()._only(np.arange(len(places)) if self._bits else places)

    def _from_file(self, file: "LabelFile") -> np.ndarray:
        return file.for_rows(self.stored)

    def _own_labels(self, column: str | int | None, listed: bool) -> None:
        return None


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
    kind = ArrayFile if path.is_file() and path.suffix.lower() in (".npy", ".npz") else ImageFolder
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
    """Open a .npy or .npz file, an image, a video, a sound file, events, or a folder of such files.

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


def calibration_ranges(data: Any, samples: Batch | None = None) -> Ranges:
    """Of the user's calibration data. Unless that is a file or a `Batch`, give its `samples`."""
    return data.calibration_ranges if isinstance(data, Dataset) else Ranges.of(samples or data)


def stored_preprocessing(network: Network) -> Preprocessing:
    stored = network.metadata.get("preprocessing")
    takes_spikes = all(source.limit == 1 for source in network.inputs)
    return Preprocessing(1.0) if takes_spikes and not stored else Preprocessing.from_dict(stored)
