"""The kinds of `Dataset`: arrays or a table in a file, images, events, and recordings."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice, repeat, starmap
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.samples import LABEL_KEYS, Batch, input_keys, keys_among

from .arrays import StoredArray, array_names
from .dataset import MEASURED_SAMPLES, Dataset
from .events import BinnedEvents
from .integers import Integers
from .preprocessing import Preprocessing, Shape, is_pixels

if TYPE_CHECKING:
    from .labels import LabelFile
    from .recordings import Recording


class ArrayFile(Dataset):
    def __init__(
        self, path: Path, shapes: dict[str, Shape], steps: Preprocessing, limit: int | None
    ) -> None:
        self.input_names, self.arrays = list(shapes), self._open(path, shapes)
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

    def _open(self, path: Path, shapes: dict[str, Shape]) -> Sequence[StoredArray]:
        self._names = array_names(path) if path.suffix.lower() == ".npz" else []
        if path.suffix.lower() == ".npz":
            return [StoredArray(path, x) for x in input_keys(self._names, list(shapes), str(path))]
        _only_input(shapes)
        return [StoredArray(path)]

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


class TableFile(ArrayFile):
    """A table of text with a row for each sample, which may hold its label too."""

    def _open(self, path: Path, shapes: dict[str, Shape]) -> Sequence[StoredArray]:
        from .rows import Rows

        self._rows = Rows(path, prod(_only_input(shapes)))
        return [self._rows]

    def _own_labels(self, column: str | int | None, listed: bool) -> np.ndarray | None:
        from .labels import LabelFile

        others = self._rows.others
        if column is None and len(others) == 1:
            column = others[0].heading or others[0].number
        if column is None and not others:
            return None
        return LabelFile(self.path, column, "rows").for_rows(self.stored)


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
                f"{path} is not data. Pass a .npy, .npz or .csv file, an image, a video, a WAV "
                "file or a folder of such files."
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
