"""Makes each part of a circuit into its Lava process."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

from lava.magma.core.process.process import AbstractProcess
from lava.proc.conv.process import Conv
from lava.proc.dense.process import Dense
from lava.proc.graded.process import GradedVec
from lava.proc.lif.process import LIF, LIFReset
from lava.proc.prodneuron.process import ProdNeuron
from lava.proc.sdn.process import ActivationMode, Sigma, SigmaDelta
from lava.proc.sparse.process import DelaySparse, Sparse
from lava.utils.weightutils import SignMode

from ..netlist import Part
from . import adapters, graded, models
from .neurons import FrameNeuronsModel, Neurons, NeuronsModel


class Kind(NamedTuple):
    """`ours` is the CPU model to take in place of Lava's. `only` if Lava has none.

    On a chip, the class `intels` of `lava.proc.embedded_io` takes the place of a stand-in.
    """

    make: Callable[..., AbstractProcess]
    ours: type | None = None
    only: bool = False
    intels: str = ""


def _delay_sparse(weights: Any, max_delay: int, **options: Any) -> DelaySparse:
    delays = max_delay * (weights != 0).astype(int)
    return DelaySparse(weights=weights, delays=delays, max_delay=max_delay, **options)


def _sigma_delta(vth: int, rectifies: bool, state: dict[str, Any], **options: Any) -> SigmaDelta:
    mode = ActivationMode.RELU if rectifies else ActivationMode.UNIT
    process = SigmaDelta(vth=0, act_mode=mode, **options)
    for name, value in {**state, "vth": vth}.items():
        getattr(process, name).init = value
    return process


KINDS = {
    "Conv": Kind(Conv, models.FastConv),
    "Dense": Kind(partial(Dense, sign_mode=SignMode.MIXED), models.WideDense),
    "Sparse": Kind(partial(Sparse, sign_mode=SignMode.MIXED), models.FastSparse),
    "DelaySparse": Kind(partial(_delay_sparse, sign_mode=SignMode.MIXED), models.FastDelaySparse),
    "LIF": Kind(LIF, graded.CheckedStep),
    "LIFReset": Kind(LIFReset, models.CheckedLif),
    "GradedVec": Kind(GradedVec, graded.CheckedVector),
    "ProdNeuron": Kind(ProdNeuron, graded.CheckedProduct),
    "Sigma": Kind(Sigma),
    "SigmaDelta": Kind(_sigma_delta, graded.CheckedSigmaDelta),
    "Changes": Kind(adapters.Adapter, adapters.ChangesModel, True),
    "PyToNxAdapter": Kind(adapters.Adapter, adapters.InputModel, True, "spike.PyToNxAdapter"),
    "PyToN3ConvAdapter": Kind(
        adapters.Adapter, adapters.InputModel, True, "spike.PyToN3ConvAdapter"
    ),
    "NxToPyAdapter": Kind(adapters.Adapter, adapters.OutputModel, True, "spike.NxToPyAdapter"),
    "Read": Kind(adapters.StateReader, adapters.StateReaderModel, True, "state.Read"),
    "ReadConv": Kind(adapters.StateReader, adapters.StateReaderModel, True, "state.ReadConv"),
    "Neurons": Kind(Neurons, NeuronsModel, only=True),
    "FrameNeurons": Kind(Neurons, FrameNeuronsModel, only=True),
}


def make(part: Part, on_chip: bool, stock_models: bool) -> AbstractProcess:
    """The process. Its `cpu_model` is ours, or None for the one that Lava would choose."""
    kind, options = KINDS[part.kind], dict(part.options)
    if on_chip and kind.intels:
        from lava.proc import embedded_io

        return attrgetter(kind.intels)(embedded_io)(**options)
    model = kind.ours if kind.only or not (on_chip or stock_models) else None
    if part.kind == "Conv" and stock_models and not on_chip:
        if models.suits_lavas_conv(options):  # Which ignores the exponent.
            options |= {"weight": options["weight"] << options["weight_exp"], "weight_exp": 0}
        else:
            model = models.MendedConv
    process = kind.make(**options)
    for name, value in ({**part.watched, "on_chip": on_chip} if model else {}).items():
        process.proc_params[name] = value
    process.cpu_model = model
    return process
