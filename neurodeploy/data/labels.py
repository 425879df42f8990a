"""Class labels: from a table, a list or the names of folders."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from unicodedata import normalize

import numpy as np
from charset_normalizer import from_bytes

from neurodeploy_sim.errors import NeuroDeployError

LABEL_HEADINGS = ("label", "labels", "class", "classid", "classname", "category", "target", "y")
FILE_HEADINGS = ("file", "filename", "path", "filepath", "image", "imageid", "name", "id")


def read_lines(path: Path) -> list[str]:
    """The lines of a text file that are not blank, whatever its encoding and line ends."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise NeuroDeployError(f"{path} cannot be read: {error.strerror}.") from None
    # Left to guess, the library takes short UTF-8 with accents for another encoding.
    text = from_bytes(data, cp_isolation=["utf_8"], threshold=1).best() if 0 not in data else None
    text = text if text is not None else from_bytes(data).best()
    if text is None:
        raise NeuroDeployError(f"{path} is not a text file. Save it as CSV.")
    return [line for line in normalize("NFC", str(text)).splitlines() if line.strip(' \t,;"\x1a')]


def _tidy(name: str) -> str:
    """With one form of each accent, and one ordinary space between words."""
    return " ".join(normalize("NFC", name).split())


def _folded(name: str) -> str:
    """Without its letter case, unless it is one letter: A and a can be two classes."""
    return name.casefold() if len(name) > 1 else name


def _in_one_spelling(labels: list[str]) -> list[str]:
    """Names that differ only in case get their commonest spelling, or else the table's style."""
    counts, styles = Counter(labels), Counter((x.islower(), x.isupper()) for x in labels)
    rising = sorted(counts, key=lambda x: (counts[x], styles[x.islower(), x.isupper()], x))
    usual = {_folded(label): label for label in rising}
    return [usual[_folded(label)] for label in labels]


def _spaced_rows(lines: list[str]) -> list[list[str]]:
    """Either a file and its label in each line, or names such as "sea lion" alone."""
    rows = [line.strip().rsplit(maxsplit=1) for line in lines]
    files = {row[0] for row in rows if len(row) > 1 and re.search(r"[\d.]", "".join(row))}
    return rows if 2 * len(files) >= len(rows) else [[line.strip()] for line in lines]


def _rows(path: Path) -> list[list[str]]:
    lines = [line for line in read_lines(path) if not line.startswith("#")]
    # The separator is the one that most lines have, so a title above the table does no harm.
    separator = max("\t;,|", key=lambda mark: sum(mark in line for line in lines))
    if 2 * sum(separator in line for line in lines) <= len(lines):
        return _spaced_rows(lines)
    table = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return [[cell.strip() for cell in row] for row in table]


def _column(row: list[str], headings: Sequence[str]) -> int | None:
    words = [re.sub(r"[\W_]", "", cell.casefold()) for cell in row]
    return next((words.index(heading) for heading in headings if heading in words), None)


def _entries(path: Path, headings: Sequence[str] = LABEL_HEADINGS) -> list[tuple[str, str]]:
    """Each row's file name, which is empty in a plain list, and its label."""
    rows = _rows(path)
    file, label = (0, 1) if rows and len(rows[-1]) > 1 else (None, 0)
    for number, row in enumerate(rows[:10]):
        if (found := _column(row, headings)) is not None:
            others = (i for i, cell in enumerate(row) if cell and i != found)
            named = _column(row, FILE_HEADINGS)
            file, label = next(others, None) if named is None else named, found
            rows = rows[number + 1 :]
            break
    rows = [row + [""] * (max(label, file or 0) + 1 - len(row)) for row in rows]
    labels = _in_one_spelling([_tidy(row[label]) for row in rows])
    return [("" if file is None else row[file], x) for row, x in zip(rows, labels, strict=True)]


def _spellings(name: str) -> list[str]:
    """The ways to refer to a file, from its whole path down to its name without the extension."""
    path = PurePosixPath(_tidy(name).replace("\\", "/").casefold())
    tails = ["/".join(path.parts[start:]) for start in range(len(path.parts))]
    return [*tails, path.stem]


def labels_in_order(path: Path, samples: int) -> list[str]:
    labels = [label for _, label in _entries(path)]
    if len(labels) != samples or not all(labels):
        found = sum(map(bool, labels))
        raise NeuroDeployError(f"{path} has {found} labels for {samples} samples.")
    return labels


def labels_by_file(
    path: Path, names: Sequence[str], headings: Sequence[str] = LABEL_HEADINGS
) -> list[str]:
    """The label of each image. `names` are paths within the folder."""
    entries = _entries(path, headings)
    if not any(file for file, _ in entries):
        return labels_in_order(path, len(names))
    known: dict[str, set[str]] = {}
    for file, label in entries:
        for spelling in {*_spellings(file)[:-1]} if label else ():
            known.setdefault(spelling, set()).add(label)
    labels = []
    for name in names:
        found = next((known[each] for each in _spellings(name) if each in known), set())
        if len(found) != 1:
            problem = (
                f"the {headings[0]}s {' and '.join(sorted(found))}"
                if found
                else f"no {headings[0]}"
            )
            raise NeuroDeployError(
                f"{path} gives {problem} for {name}. It needs the columns 'file' and "
                f"'{headings[0]}', and one row for each image."
            )
        labels.append(min(found))
    return labels


def _number(label: str) -> int | None:
    if re.fullmatch(r"[1-9]\d*[.,]000", label):
        raise NeuroDeployError(f"The label '{label}' is ambiguous. Write it with digits only.")
    try:
        value = float(label.replace(",", "."))
    except ValueError:
        return None
    return int(value) if value.is_integer() else None


def class_numbers(labels: Sequence[str], classes: Sequence[str] | None, outputs: int) -> np.ndarray:
    """Numbers stand for themselves. Names count in the order of `classes`, or else sorted."""
    distinct = sorted(set(labels))
    numbers = {label: _number(label) for label in distinct}
    if classes:
        exact = {_tidy(name): place for place, name in enumerate(classes)}
        loose = {name.casefold(): place for name, place in exact.items()}
        numbers = {
            label: exact.get(_tidy(label), loose.get(_tidy(label).casefold(), number))
            for label, number in numbers.items()
        }
    elif set(numbers.values()) == {None}:
        if len(distinct) != max(outputs, 2):
            raise NeuroDeployError(
                f"The labels name {len(distinct)} classes ({', '.join(distinct[:4])}"
                f"{', ...' * (len(distinct) > 4)}), but the model has {outputs} outputs. List its "
                "classes in order, one a line, in a file, and pass that as --classes."
            )
        numbers = {label: place for place, label in enumerate(distinct)}
    for label in (label for label, number in numbers.items() if number is None):
        raise NeuroDeployError(f"The label {label!r} is neither a number nor listed in --classes.")
    return np.array([numbers[label] for label in labels])
