"""The published energy table of Spiking-YOLO against Tiny-YOLO, and what one image costs."""

from dataclasses import dataclass

from neurodeploy.ann.darknet import builtin
from neurodeploy.cost.ann_counts import MacCounter
from neurodeploy.cost.prices import load_cost_model
from neurodeploy.results.tables import Column, Report, Table

CITED_OPERATIONS = 5.28e7
CITED_STEPS = 8000
ARITHMETIC = {"32-bit float": "45nm-fp32", "32-bit integer": "45nm-int32"}


@dataclass
class Row:
    model: str
    arithmetic: str
    operation: str
    picojoules: float
    operations: float
    joules: float
    origin: str


class _AsPrinted(Column):
    """With the digits that the paper gives: three decimals, or three digits and a power of ten."""

    def number(self, value: float) -> str:
        if 1e-3 <= value < 1e3:
            return f"{value:.3f}"
        digits, power = f"{value:.2e}".split("e")
        return f"{digits}e{int(power)}"


def _table(title: str, rows: list[Row], joules: Column, notes: list[str]) -> Table:
    columns = [Column("Model"), Column("Arithmetic"), Column("Operation"), Column("Cost (pJ)", "g")]
    columns += [_AsPrinted("Operations", "g"), joules, Column("The count is")]
    return Table(title, columns, [list(vars(row).values()) for row in rows], notes)


@dataclass(repr=False)
class EnergyTable(Report):
    """`published` has the paper's four rows, and `per_image` the same networks for one image."""

    published: list[Row]
    per_image: list[Row]
    notes: list[str]

    def tables(self) -> list[Table]:
        return [
            _table("As published", self.published, _AsPrinted("Energy (J)", "g"), []),
            _table("For one image", self.per_image, Column("Energy", "J"), self.notes),
        ]


def _rows(model: str, event: str, count: float, origin: str) -> list[Row]:
    operation = {"mac": "MAC", "accumulate": "AC"}[event]
    costs = {form: load_cost_model(name) for form, name in ARITHMETIC.items()}
    return [
        Row(model, form, operation, c.picojoules[event], count, c.joules({event: count}), origin)
        for form, c in costs.items()
    ]


def energy_table() -> EnergyTable:
    """Tiny-YOLO v2's operations are counted from its architecture; Spiking-YOLO's are cited."""
    macs = sum(layer.dense_macs for layer in MacCounter(builtin("tiny-yolo-v2").graph).layers())
    published = _rows("Tiny-YOLO", "mac", 2 * macs, "counted, then doubled")
    published += _rows("Spiking-YOLO", "accumulate", CITED_OPERATIONS, "cited: Kim et al. 2020")
    ann = _rows("Tiny-YOLO", "mac", macs, "counted")
    whole = CITED_OPERATIONS * CITED_STEPS
    snn = _rows("Spiking-YOLO", "accumulate", whole, f"inferred: cited x {CITED_STEPS:,} steps")
    floats, integers = (b.joules / a.joules for a, b in zip(ann, snn, strict=True))
    notes = [
        f"Tiny-YOLO v2 does {macs:,} MACs on a 416 x 416 image. The published table charges a "
        "whole MAC for the multiplication and another for the addition.",
        f"The cited count is {CITED_OPERATIONS / macs:.1%} of the synapses, so we infer that it is "
        f"one step's. Spiking-YOLO is reported to need {CITED_STEPS:,} steps.",
        f"If so, it costs MORE than the ANN: {floats:.0f} times in floating point, {integers:.1f} "
        f"in integers. It would break even at {CITED_STEPS / floats:,.0f} and "
        f"{CITED_STEPS / integers:,.0f} steps.",
    ]
    return EnergyTable(published, ann + snn, notes)
