"""A file or folder of samples, read lazily as batches in a model's own layout and units."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod
from pathlib import Path

import numpy as np

from neurodeploy_sim.errors import NeuroDeployError
from neurodeploy_sim.files import PathLike
from neurodeploy_sim.network import Network
from neurodeploy_sim.samples import Batch, raw_batches

from .arrays import StoredArray, array_names
from .chunks import chunk_size
from .preprocessing import Preprocessing, Shape, is_pixels

SAMPLE_KEYS = ("images", "inputs", "x", "data", "samples", "x_test", "arr_0")
LABEL_KEYS = ("labels", "y", "targets", "label", "target", "y_test", "arr_1")


def _key(names: Sequence[str], usual: Sequence[str]) -> str | None:
    folded = {name.casefold(): name for name in names}
    return next((folded[key] for key in usual if key in folded), None)


class Dataset:
    """An iterable of batches that can be read again and again. `open_data` makes one.

    `rows` are the places, among all the stored samples, of those that it yields.
    """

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
        return next(raw_batches(self))

    def __iter__(self) -> Iterator[np.ndarray | Batch]:
        raise NotImplementedError

    def _labels(self, file: Path | None) -> np.ndarray | None:
        """For all stored samples, as numbers or names."""
        raise NotImplementedError

    def stated_labels(self, file: PathLike | None = None) -> np.ndarray | None:
        """For all stored samples, the numbers or names in `file` or in the data itself."""
        table = None if file is None else Path(file)
        array = table is not None and table.suffix.lower() == ".npy"
        found = StoredArray(table).read() if table and array else self._labels(table)
        if found is not None and len(found) != self.stored:
            raise NeuroDeployError(
                f"{file or self.path} has {len(found)} labels for {self.stored} samples."
            )
        return found

    def labels(
        self, outputs: int, file: PathLike | None = None, classes: PathLike | None = None
    ) -> np.ndarray | None:
        """Class numbers for a model with `outputs` classes, from `file` or from the data itself.

        `classes` is a file that lists the classes' names in the model's order.
        """
        from .labels import class_numbers, read_lines

        found = self.stated_labels(file)
        if found is None:
            return None
        if found.dtype.kind == "U":
            names = [line.strip() for line in read_lines(Path(classes))] if classes else None
            found = class_numbers(found.ravel().tolist(), names, outputs)
        return found[self.rows]


class ArrayFile(Dataset):
    def __init__(
        self, path: Path, shapes: dict[str, Shape], steps: Preprocessing, limit: int | None
    ) -> None:
        self._names = array_names(path) if path.suffix.lower() == ".npz" else []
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
        if steps.for_pixels and (head < 0).any():
            self.preprocessing = Preprocessing()
        else:
            self.preprocessing = replace(steps, for_pixels=is_pixels(first.dtype))
        self._prepare(head, shape)

    def _choose(self, path: Path, inputs: list[str]) -> Sequence[str | None]:
        if set(inputs) <= set(self._names):
            return inputs
        if len(inputs) > 1:
            raise NeuroDeployError(
                f"The model has several inputs. Pass a .npz file with the arrays {inputs}."
            )
        if path.suffix.lower() == ".npy":
            return [None]
        others = [name for name in self._names if name.casefold() not in LABEL_KEYS]
        chosen = others[0] if len(others) == 1 else _key(others, SAMPLE_KEYS)
        if chosen is None:
            raise NeuroDeployError(
                f"{path} holds the arrays {self._names}. Call the samples 'images' or 'inputs'."
            )
        return [chosen]

    def _prepare(self, block: np.ndarray, shape: Shape) -> np.ndarray:
        try:
            return self.preprocessing.array(block, shape)
        except NeuroDeployError as error:
            raise NeuroDeployError(f"{self.path}: {error}") from None

    def __iter__(self) -> Iterator[np.ndarray | Batch]:
        readers = [array.blocks(self.rows, self.batch_size) for array in self.arrays]
        for number, blocks in enumerate(zip(*readers, strict=True)):
            batch = tuple(map(self._prepare, blocks, self.shapes))
            for array in batch:
                finite = np.isfinite(array).reshape(len(array), -1).all(axis=1)
                if not finite.all():
                    row = self.rows[number * self.batch_size + finite.argmin()]
                    raise NeuroDeployError(
                        f"Sample {row} of {self.path} holds NaN or infinity. Remove or repair it."
                    )
            yield batch if len(batch) > 1 else batch[0]

    def _labels(self, file: Path | None) -> np.ndarray | None:
        from .labels import labels_in_order

        if file:
            return np.array(labels_in_order(file, self.stored))
        key = _key(self._names, LABEL_KEYS)
        return StoredArray(self.path, key).read() if key else None


class ImageFolder(Dataset):
    """A folder of images, or a single one. `paths` are the files that it yields."""

    def __init__(
        self, path: Path, shapes: dict[str, Shape], steps: Preprocessing, limit: int | None
    ) -> None:
        from .images import find_images, is_image

        if not path.is_dir() and not is_image(path):
            raise NeuroDeployError(
                f"{path} is not data. Pass a .npy or .npz file, an image or a folder of images."
            )
        if len(shapes) > 1:
            raise NeuroDeployError(
                f"The model has several inputs. Pass a .npz file with the arrays {list(shapes)}."
            )
        files, root = (find_images(path), path) if path.is_dir() else ([path], path.parent)
        self._all_names = [file.relative_to(root).as_posix() for file in files]
        super().__init__(
            path, len(files), [*shapes.values()], replace(steps, for_pixels=True), limit
        )
        self.paths = [files[row] for row in self.rows]

    @property
    def names(self) -> list[str]:
        return [self._all_names[row] for row in self.rows]

    def __iter__(self) -> Iterator[np.ndarray]:
        from .images import open_image

        for start in range(0, self.samples, self.batch_size):
            images = map(open_image, self.paths[start : start + self.batch_size])
            yield np.stack([self.preprocessing.image(image, self.shapes[0]) for image in images])

    def _labels(self, file: Path | None) -> np.ndarray | None:
        from .labels import labels_by_file

        folder = self.path.resolve()
        usual = (folder / "labels.csv", folder / "labels.txt", folder.parent / f"{folder.name}.csv")
        file = file or next(filter(Path.is_file, usual), None)
        if file:
            return np.array(labels_by_file(file, self._all_names))
        folders = [name.partition("/")[0] for name in self._all_names if "/" in name]
        if len(set(folders)) < 2:
            return None
        if len(folders) < self.stored:
            loose = next(name for name in self._all_names if "/" not in name)
            raise NeuroDeployError(f"{self.path / loose} lies in no class's folder. Move it.")
        return np.array(folders)


def open_data(
    path: PathLike,
    model_input: Network | Shape | dict[str, Shape],
    preprocessing: Preprocessing | None = None,
    limit: int | None = None,
) -> Dataset:
    """Open a .npy or .npz file, an image or a folder of images.

    `model_input` is a network, whose stored preprocessing is the default, or the shape of one
    sample, or shapes by name for several inputs. `limit` takes a fixed random choice of samples.
    """
    path = Path(path)
    if not path.exists():
        raise NeuroDeployError(f"The data {path} does not exist.")
    if limit is not None and limit < 1:
        raise NeuroDeployError(f"limit must be at least 1, not {limit}.")
    if isinstance(model_input, Network):
        preprocessing = preprocessing or stored_preprocessing(model_input)
        model_input = {source.name: source.source_shape for source in model_input.inputs}
    shapes = model_input if isinstance(model_input, dict) else {"input": tuple(model_input)}
    kind = ArrayFile if path.is_file() and path.suffix.lower() in (".npy", ".npz") else ImageFolder
    return kind(path, shapes, preprocessing or Preprocessing(), limit)


def stored_preprocessing(network: Network) -> Preprocessing:
    stored = network.metadata.get("preprocessing")
    takes_spikes = all(source.limit == 1 for source in network.inputs)
    return Preprocessing(1.0) if takes_spikes and not stored else Preprocessing.from_dict(stored)
