"""A file or folder of samples, read lazily as batches in a model's own layout and units."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.files import PathLike
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.samples import Batch, raw_batches

from .chunks import JUDGED_SAMPLES, chunk_size
from .integers import ByInput
from .preprocessing import Preprocessing, Shape
from .ranges import Ranges, measures

if TYPE_CHECKING:
    from .classes import ClassOrder
    from .labels import LabelFile, Order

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


def calibration_ranges(data: Any, samples: Batch | None = None) -> Ranges:
    """Of the user's calibration data. Unless that is a file or a `Batch`, give its `samples`."""
    return data.calibration_ranges if isinstance(data, Dataset) else Ranges.of(samples or data)


def stored_preprocessing(network: Network) -> Preprocessing:
    stored = network.metadata.get("preprocessing")
    takes_spikes = all(source.limit == 1 for source in network.inputs)
    return Preprocessing(1.0) if takes_spikes and not stored else Preprocessing.from_dict(stored)
