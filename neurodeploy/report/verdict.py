"""The few results that say whether a network is ready."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from ..analysis.energy import Estimate
from ..analysis.parity import Parity
from ..detection.evaluation import Evaluation
from ..tables import quantity

Status = Literal["good", "doubtful", "bad", "neutral"]

GOOD, DOUBTFUL = 0.99, 0.95
"""The shares of the ANN's accuracy, or of its answers, from which a result counts as such."""


class Check(NamedTuple):
    title: str
    result: str
    detail: str
    status: Status = "neutral"


@dataclass
class ChipFit:
    """`problem` says why there is no placement, if there is none."""

    chip: str
    cores: int | None
    chips: int | None
    problem: str | None = None


def _grade(share: float) -> Status:
    return "good" if share >= GOOD else "doubtful" if share >= DOUBTFUL else "bad"


def accuracy_check(parity: Parity, detection: Evaluation | None) -> Check:
    samples = f"{parity.samples:,} samples"
    for found in detection.sweep if detection else ():
        if detection and found.steps == parity.steps and found.kept is not None:
            both = f"mAP@0.5 is {found.snn_map:.3f}; the ANN's {detection.ann_map:.3f}; {samples}"
            return Check("mAP kept", f"{found.kept:.1%}", both, _grade(found.kept))
        if found.steps == parity.steps and found.boxes_found is not None:
            extra, share = f"{found.extra_boxes:,} extra boxes; {samples}", found.boxes_found
            return Check("ANN's boxes found", f"{share:.1%}", extra, _grade(share))
    if parity.agreement is None:
        error = "-" if parity.output_error is None else f"{parity.output_error:.2%}"
        return Check("Output error", error, f"relative to the ANN's outputs; {samples}")
    if not parity.ann_accuracy or parity.snn_accuracy is None:
        same = f"of {samples} get the ANN's class"
        return Check("Agreement", f"{parity.agreement:.2%}", same, _grade(parity.agreement))
    kept = parity.snn_accuracy / parity.ann_accuracy
    detail = (
        f"{parity.snn_accuracy:.2%} against the ANN's {parity.ann_accuracy:.2%}; they agree on "
        f"{parity.agreement:.2%} of {samples}"
    )
    return Check("Accuracy kept", f"{kept:.1%}", detail, _grade(kept))


def steps_check(parity: Parity) -> Check:
    return Check("Steps", f"{parity.steps:,}", f"with a latency of {parity.latency_steps:,} steps")


def energy_check(parity: Parity, estimate: Estimate) -> Check:
    joules = parity.joules
    detail = f"{quantity(joules, 'J')} a sample, estimated ({estimate.cost_model.name})"
    comparison = replace(estimate, snn=joules).comparison
    if not (comparison and estimate.ann_dense and estimate.ann_effective):
        return Check("Energy", quantity(joules, "J"), detail)
    status: Status = "good" if joules <= estimate.ann_effective else "doubtful"
    return Check(
        "Energy against the ANN",
        f"x{joules / estimate.ann_dense:.3g}",
        f"{detail}: {comparison}",
        status if joules <= estimate.ann_dense else "bad",
    )


def chip_check(fit: ChipFit, needs_microcode: Sequence[str]) -> Check:
    if fit.problem:
        return Check(fit.chip, "Does not fit", fit.problem, "bad")
    detail = f"{fit.cores:,} core{'s' * (fit.cores != 1)}"
    detail += f"; layers that need microcode: {len(needs_microcode)}" if needs_microcode else ""
    if fit.chips == 1:
        return Check(fit.chip, "Fits one chip", detail, "good")
    return Check(fit.chip, f"Needs {fit.chips:,} chips", detail, "doubtful")
