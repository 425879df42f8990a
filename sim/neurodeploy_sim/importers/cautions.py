"""Signs that a NIR graph will not run as it did in the tool that wrote it."""

import numpy as np

from .conventions import DT_ADVICE, RESETS, SNNTORCH_DT, Conventions, Nodes, Stated
from .nodes import RESETTING, SLACK, TIME_CONSTANTS, stage, takes_whole_input
from .parts import numbers, text
from .signals import Fields

FAINTEST = 5e-4
"""A neuron with r = 1 that takes in less of its input a step was made for a longer step."""

UNSTATED_RESET = (
    f'NIR does not record the reset rule, so reset="zero" is in force: {RESETS["zero"]}. '
    'snnTorch subtracts by default, which needs reset="subtract". Rockpool and Sinabs subtract '
    'too, and need tool="rockpool" or "sinabs". State reset or tool (--reset, --tool) to settle it.'
)


def cautions(nodes: Nodes, stated: Stated, conventions: Conventions) -> list[str]:
    """Each kind once, for the first node that shows it."""
    found = {}
    for name, fields in nodes.items():
        kind = text(fields["type"])
        for check in (_time_step, _synapse, _reset_value):
            if check not in found and (caution := check(kind, fields, stated, conventions.dt)):
                found[check] = f"{kind} node '{name}' {caution}"
    unstated = conventions.reset and stated.reset is None and stated.tool is None
    return [*found.values(), *([UNSTATED_RESET] if unstated else [])]


def _time_step(kind: str, fields: Fields, stated: Stated, dt: float) -> str | None:
    if kind == "IF" and dt != 1 and (numbers(fields, "r") == 1).all() and not stated.tool:
        return (
            f"has r = 1, so it takes in {dt:g} of its input a step. Sinabs and Norse write such "
            'nodes for dt=1: give tool="sinabs" or "norse" (--tool).'
        )
    if kind not in TIME_CONSTANTS:
        return None
    tau, r = stage(fields, TIME_CONSTANTS[kind][1])
    telling = np.isfinite(r).any() and (r != 1).any() and abs(dt / SNNTORCH_DT - 1) > SLACK
    if telling and takes_whole_input(tau, r, SNNTORCH_DT).all():
        return f"has r = tau / 1e-4, as snnTorch writes it for dt=1e-4, but runs with dt={dt:g}."
    if (r == 1).all() and (share := dt / tau.min()) < FAINTEST:
        return f"takes in only {share:.2g} of its input a step. Is dt={dt:g} right? {DT_ADVICE}"
    return None


def _synapse(kind: str, fields: Fields, stated: Stated, dt: float) -> str | None:
    if kind not in ("CubaLI", "CubaLIF") or stated.tool not in (None, "snntorch"):
        return None
    tau, w_in = stage(fields, "tau_syn")
    if (w_in != 1).any() or takes_whole_input(tau, w_in, dt).all():
        return None
    return (
        f"has w_in = 1, so by NIR's equation its current takes in only {dt / tau.max():.2g} of "
        "each input, and it may be nearly silent. Norse and Rockpool write that for neurons that "
        'take in all of it: give tool="norse" or "rockpool" (--tool), or "nir" if it is meant.'
    )


def _reset_value(kind: str, fields: Fields, stated: Stated, dt: float) -> str | None:
    if kind not in RESETTING:
        return None
    reset = numbers(fields, "v_reset", 0).min()
    if reset <= numbers(fields, "v_threshold").max():
        return None
    return (
        f"resets to {reset:g}, above its threshold, so it may never stop firing. Norse 1.1.0 "
        "leaves v_reset out: set it in the graph."
    )
