"""Results as tables, in text, Markdown, CSV and JSON. Users' names stay text in all of them."""

import csv
import io
import json
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, fields, is_dataclass
from itertools import product
from math import floor, isfinite, log10
from typing import Any, Literal, NamedTuple

from neurodeploy_sim.core.errors import NeuroDeployError

from . import display
from .names import short_names

Format = Literal["text", "markdown", "csv", "json"]
Cell = str | float | None

_PREFIXES = {-4: "p", -3: "n", -2: "µ", -1: "m", 0: "", 1: "k"}
_LAYER_COLUMNS = ("Layer", "Fed by")
"""They hold layers' names, with commas between them."""


class Column(NamedTuple):
    """`style` is a format specification such as ",.0f" or ".2%", or the unit "J" or "s"."""

    title: str
    style: str = ""

    @property
    def unit(self) -> str:
        return self.style if self.style in ("J", "s") else ""

    def number(self, value: float) -> str:
        return quantity(value, self.unit) if self.unit else format(value, self.style)

    def show(self, value: Cell) -> str:
        if value is None:
            return "-"
        return printable(value) if isinstance(value, str) else self.number(value)


def quantity(value: float, unit: str) -> str:
    """Four digits and a metric prefix."""
    power = min(max(floor(log10(abs(value)) / 3), -4), 1) if value else 0
    return f"{value / 1000.0**power:.4g} {_PREFIXES[power]}{unit}"


def printable(text: str) -> str:
    """Without line breaks or terminal codes."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))


def _spreadsheet(value: Cell) -> Cell:
    """A spreadsheet would run text that starts like a formula."""
    if not isinstance(value, str):
        return value
    return "'" * value.lstrip().startswith(tuple("=+-@")) + printable(value)


def plain(value: Any) -> Any:
    """The value in the types that strict JSON has."""
    if is_dataclass(value):
        parts = {each.name: getattr(value, each.name) for each in fields(value)}
        value = {k: v.to_dict() if isinstance(v, Report) else v for k, v in parts.items()}
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not isfinite(value) else value


class Report:
    """A result that can be shown. Make it a dataclass with `repr=False`, and define `tables`."""

    def tables(self) -> Sequence["Table"]:
        raise NotImplementedError

    def figures(self) -> Sequence[Any]:
        """Its plots, as matplotlib figures."""
        return display.presenter().figures(self)

    def to_dict(self) -> dict[str, Any]:
        """Plain data, unrounded: joules, seconds, and shares from 0 to 1."""
        return plain(self)

    def render(self, format: Format = "text") -> str:
        if format == "json":
            return json.dumps(self.to_dict(), indent=2)
        writers = {"text": Table.as_text, "markdown": Table.as_markdown, "csv": Table.as_csv}
        if format not in writers:
            raise NeuroDeployError(f"There is no format {format!r}: use text, markdown, csv, json.")
        return "\n\n".join(writers[format](table) for table in self.tables())

    def __repr__(self) -> str:
        return self.render()

    def _repr_markdown_(self) -> str:
        return self.render("markdown")

    def _repr_html_(self) -> str:
        return display.presenter().fragment(self)


@dataclass(repr=False)
class Table(Report):
    title: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[Cell]]
    notes: Sequence[str] = ()

    def tables(self) -> list["Table"]:
        return [self]

    def to_dict(self) -> dict[str, Any]:
        rows = [dict(zip(self._headings(), row, strict=True)) for row in self.rows]
        return plain({"title": self.title, "rows": rows, "notes": self.notes})

    def without_empty_columns(self) -> "Table":
        kept = [i for i in range(len(self.columns)) if any(row[i] is not None for row in self.rows)]
        rows = [[row[i] for i in kept] for row in self.rows]
        return Table(self.title, [self.columns[i] for i in kept], rows, self.notes)

    def _headings(self) -> list[str]:
        return [f"{each.title} ({each.unit})" if each.unit else each.title for each in self.columns]

    def shown(self) -> list[list[str]]:
        """The cells as people read them. Layers' long names are shortened, unless one is alone."""
        rows = [
            [x.show(cell) for x, cell in zip(self.columns, row, strict=True)] for row in self.rows
        ]
        places = [n for n, column in enumerate(self.columns) if column.title in _LAYER_COLUMNS]
        labels = short_names(name for row in rows for n in places for name in row[n].split(", "))
        for row, place in product(rows, places if len(labels) > 1 else ()):
            row[place] = ", ".join(map(labels.__getitem__, row[place].split(", ")))
        return rows

    def as_text(self) -> str:
        import rich.box
        import rich.console
        import rich.table
        from rich.text import Text

        grid = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for column in self.columns:
            grid.add_column(Text(column.show(column.title)), justify=_side(column))
        for row in self.shown():
            grid.add_row(*map(Text, row))
        # Wide enough that no cell is ever cut short.
        console = rich.console.Console(width=10_000, color_system=None, force_jupyter=False)
        with console.capture() as drawn:
            console.print(grid)
        lines = [line.rstrip() for line in drawn.get().splitlines()]
        notes = [textwrap.fill(printable(note), 100, subsequent_indent="  ") for note in self.notes]
        return "\n".join([printable(self.title), *lines, *notes])

    def as_markdown(self) -> str:
        rule = ["---:" if _side(column) == "right" else "---" for column in self.columns]
        head = [_markdown(column.title) for column in self.columns]
        body = [[_markdown(cell) for cell in row] for row in self.shown()]
        grid = "\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *body))
        notes = "\n".join(f"- {_markdown(note)}" for note in self.notes)
        return f"### {_markdown(self.title)}\n\n{grid}\n\n{notes}".rstrip()

    def as_csv(self) -> str:
        """The header and unrounded figures alone. What a reader must know belongs in a column."""
        text = io.StringIO()
        rows = [
            [_spreadsheet(cell) for cell in row] for row in plain([self._headings(), *self.rows])
        ]
        csv.writer(text, lineterminator="\n").writerows(rows)
        return text.getvalue().rstrip("\n")


def _side(column: Column) -> Literal["left", "right"]:
    return "right" if column.style else "left"
