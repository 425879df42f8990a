"""Samples that are the rows of a table in a text file."""

from pathlib import Path

import numpy as np

from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.samples import LABEL_KEYS

from .arrays import StoredArray
from .columns import Column, as_number, read_columns
from .labels import LABEL_HEADINGS, listed

_LABELS = {*LABEL_HEADINGS, *LABEL_KEYS}


def _numbers(path: Path, column: Column) -> list[float | None] | None:
    """None for a column of text. One with a gap is an error, or another could take its place."""
    numbers = list(map(as_number, column.cells))
    if column.key in _LABELS or numbers.count(None) == len(numbers):
        return None
    if None in numbers:
        row = numbers.index(None)
        raise NeuroDeployError(
            f"Sample {row} of {path} has {column.cells[row]!r} in the column {column}, which is no "
            "number. Remove or repair it."
        )
    return numbers


class Rows(StoredArray):
    """The columns of numbers, in their order. The `others` hold text, or are called as labels."""

    def __init__(self, path: Path, features: int) -> None:
        columns = {x: _numbers(path, x) for x in read_columns(path, _LABELS) if not x.is_index}
        taken = [column for column, numbers in columns.items() if numbers]
        if len(taken) != features:
            raise NeuroDeployError(
                f"The model takes {features} values, but {path} has {len(taken)} columns of "
                f"numbers: {listed(taken, 40)}. Keep the model's, in its order, and call any "
                "labels 'label'."
            )
        self.others = [column for column, numbers in columns.items() if not numbers]
        self._values = np.array([columns[column] for column in taken]).T
        self.path, self.name, self._by_column = path, None, True
        self.shape, self.dtype = self._values.shape, self._values.dtype

    def read(self) -> np.ndarray:
        return self._values
