import csv
import io
import json

import pytest
from markdown_it import MarkdownIt

from neurodeploy.results.tables import Column, Table, quantity

NAMES = ["=SUM(A1)", "a|b", "[bold]x[/bold]", "<b>_c_</b>", "*conv_1*", 'say "a, b"', "[l](x)"]
COLUMNS = [Column("Layer"), Column("Energy", "J"), Column("Share", ".1%")]
TABLE = Table("Costs", COLUMNS, [(name, -1.2345678e-5, None) for name in NAMES])


def test_text_shows_names_as_they_are():
    lines = TABLE.render().splitlines()[3:]
    assert [line.split("  ")[0] for line in lines] == NAMES
    assert "-12.35 µJ" in lines[0]


def test_control_characters_are_spelled_out():
    table = Table("t", [Column("Layer")], [("a\x1b[2J\nb",)])
    for form in ("text", "csv"):
        assert table.render(form).splitlines()[-1] == r"a\x1b[2J\nb"


def test_markdown_keeps_names_as_text():
    tokens = MarkdownIt().enable("table").parse(TABLE.render("markdown"))
    cells = [token.children for token in tokens if token.type == "inline"][4::3]
    assert [[(part.type, part.content) for part in cell] for cell in cells] == [
        [("text", name)] for name in NAMES
    ]


def test_csv_has_unrounded_numbers_and_no_formula():
    header, *rows = csv.reader(io.StringIO(TABLE.render("csv")))
    assert header == ["Layer", "Energy (J)", "Share"]
    assert [row[0] for row in rows] == ["'=SUM(A1)", *NAMES[1:]]
    assert (float(rows[0][1]), rows[0][2]) == (-1.2345678e-5, "")


def test_json_is_strict():
    table = Table("t", COLUMNS, [("a", float("nan"), 0.5)])
    rows = json.loads(table.render("json"), parse_constant=pytest.fail)["rows"]
    assert rows == [{"Layer": "a", "Energy (J)": None, "Share": 0.5}]


@pytest.mark.parametrize(
    ("value", "shown"), [(0, "0 s"), (0.016034, "16.03 ms"), (2.5, "2.5 s"), (9e-13, "0.9 ps")]
)
def test_quantities(value, shown):
    assert quantity(value, "s") == shown
