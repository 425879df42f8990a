"""The few results that say whether a network is ready."""

from dataclasses import dataclass
from itertools import takewhile

from neurodeploy.cost.prices import BUILT_IN
from neurodeploy.results.checks import GOOD, Check, Status, grade
from neurodeploy.results.tables import quantity
from neurodeploy.tasks.classification import NEAR_CHANCE
from neurodeploy.tasks.held_out import GOOD_ERROR, USELESS_ERROR
from neurodeploy.tasks.task import Score
from neurodeploy_exporters.lava.checker import MICROCODE, OUT_OF_RANGE, UNPROVEN

from .chip_check import ChipCheck
from .energy import Estimate
from .parity import Parity

DOUBTFUL_ERROR = 0.3


@dataclass
class ChipFit:
    """`problem` says why there is no placement, if there is none.

    `chips` has room for the `helper_cores` too, whose neurons hold inputs and relay spikes in Lava.
    `overpooled` counts the layers whose pool gives a neuron more inputs than a core holds.
    """

    chip: str
    cores: int | None
    chips: int | None
    problem: str | None = None
    helper_cores: int = 0
    overpooled: int = 0


def _grade_error(error: float) -> Status:
    return "good" if error <= GOOD_ERROR else "doubtful" if error <= DOUBTFUL_ERROR else "bad"


def _answers_check(parity: Parity) -> Check:
    samples, source = f"{parity.samples:,} samples", parity.source
    if parity.agreement is None:
        detail = f"over the spread of the {source}'s outputs between {samples}; a constant scores 1"
        return Check("Output error", f"{parity.error:.3f}", detail, _grade_error(parity.error))
    if parity.near_chance:
        return Check(f"{parity.heading} accuracy", f"{parity.ann_accuracy:.2%}", NEAR_CHANCE, "bad")
    if not parity.ann_accuracy or parity.snn_accuracy is None:
        same, status = f"of {samples} get the {source}'s class", grade(parity.agreement)
        if parity.error > USELESS_ERROR and parity.samples > 1:
            same, status = f"{same}, but the outputs' error is {parity.error:.2f}", "bad"
        return Check("Agreement", f"{parity.agreement:.2%}", same, status)
    kept = parity.snn_accuracy / parity.ann_accuracy
    detail = (
        f"{parity.snn_accuracy:.2%} against the {source}'s {parity.ann_accuracy:.2%}; they agree "
        f"on {parity.agreement:.2%} of {samples}"
    )
    return Check("Accuracy kept", f"{kept:.1%}", detail, grade(kept))


def accuracy_check(parity: Parity, score: Score | None) -> Check:
    boxes = parity.over_time and parity.over_time.boxes_check()
    check = (score and score.check(parity.steps)) or boxes or _answers_check(parity)
    if not parity.unanswered:
        return check
    answered = grade(1 - parity.unanswered / parity.samples)
    status: Status = "bad" if "bad" in (check.status, answered) else "doubtful"
    detail = f"{check.detail}; {parity.unanswered:,} left the chip's range"
    return check._replace(detail=detail, status=status)


def _kept(parity: Parity, score: Score | None) -> tuple[str, list[float | None]]:
    """What `accuracy_check` grades, at each step count of the sweep."""
    if score:
        return score.kept()
    if (ann := parity.ann_accuracy) and not parity.near_chance:
        return "of the accuracy", [(each.snn_accuracy or 0) / ann for each in parity.sweep]
    return "agreement", [each.agreement for each in parity.sweep]


def steps_check(parity: Parity, score: Score | None) -> Check:
    """Also names the step count from which every result of a sweep is good."""
    detail = f"with a latency of {parity.latency_steps:,} steps"
    what, shares = _kept(parity, score)
    good = len(list(takewhile(lambda share: (share or 0) >= GOOD, reversed(shares))))
    if good and len(shares) > 1:
        detail += f"; {GOOD:.0%} {what} from {parity.sweep[-good].steps:,} steps"
    return Check("Steps", f"{parity.steps:,}", detail)


def energy_check(estimate: Estimate) -> Check:
    joules, dense, effective = estimate.snn, estimate.ann_dense, estimate.ann_effective
    prices = f"at {estimate.cost_model.name} prices"
    prices += ", which are not the chip's" * (estimate.cost_model.name in BUILT_IN)
    detail = f"{quantity(joules, 'J')} a sample {prices}"
    if not (dense and effective):
        return Check("Energy", quantity(joules, "J"), detail)

    def against(ann: float) -> str:
        ratio = float(f"{joules / ann:.3g}")
        return f"{ratio:,g}x{', MORE' * (joules > ann)}"

    detail += f"; against an ANN that skips zeros: {against(effective)}"
    status: Status = "good" if joules <= effective else "doubtful" if joules <= dense else "bad"
    return Check("Energy against the ANN", against(dense), detail, status)


def chip_check(fit: ChipFit, found: ChipCheck) -> Check:
    """Good only if the network fits one chip, and nothing needs microcode or is out of range."""
    if fit.problem:
        return Check(fit.chip, "Does not fit", fit.problem, "bad")
    size = "Fits one chip" if fit.chips == 1 else f"Needs {fit.chips:,} chips"
    parts = [f"{fit.cores:,} core{'s' * (fit.cores != 1)}"]
    parts[0] += f", and {fit.helper_cores:,} to hold and relay" * bool(fit.helper_cores)
    titles = {OUT_OF_RANGE: "out of range", MICROCODE: "that need microcode", UNPROVEN: "unproven"}
    counts = {status: len(found.having(status)) for status in titles}
    parts += [f"layers {titles[status]}: {count}" for status, count in counts.items() if count]
    parts += [f"layers whose pool is too large for a core: {fit.overpooled}"] * bool(fit.overpooled)
    if found.ready:
        detail = "; ".join([*parts, "no chip has run it"])
        return Check(
            fit.chip, size, detail, "doubtful" if fit.chips != 1 or fit.overpooled else "good"
        )
    detail = "; ".join(
        [f"room on {fit.chips:,} chip{'s' * (fit.chips != 1)}: {parts[0]}", *parts[1:]]
    )
    if counts[OUT_OF_RANGE]:
        return Check(fit.chip, "Out of range", detail, "bad")
    return Check(fit.chip, "Needs microcode", detail, "doubtful")
