"""Lava's own models of the stock graded neurons, which would wrap without a word, with a check."""

from types import SimpleNamespace
from typing import Any

import numpy as np
from lava.proc.graded.models import PyGradedVecModelFixed
from lava.proc.lif.models import PyLifModelBitAcc
from lava.proc.prodneuron.models import PyProdNeuronModelFixed
from lava.proc.sdn.models import PySigmaDeltaModelFixed

from ..core import RangeError


def _run_checked(model: Any, lavas: Any, *ports: str) -> None:
    """Only a layer's own neurons are watched, not the circuit's relays or its clock."""
    if not (watch := model.proc_params.get("range", None)):
        lavas.run_spk(model)
        return
    name, neuron, limit = watch
    received = [getattr(model, port).recv() for port in ports]
    if any(each.any() for each in received):
        wide = [each.astype(np.int64) for each in received]
        if max(np.abs(each).max() for each in wide) >= limit or neuron.is_beyond(wide).any():
            raise RangeError(name)
    real = {port: getattr(model, port) for port in ports}
    for port, values in zip(ports, received, strict=True):
        setattr(model, port, SimpleNamespace(recv=values.view))  # Lava's step takes them from here.
    lavas.run_spk(model)
    vars(model).update(real)


class CheckedProduct(PyProdNeuronModelFixed):
    def run_spk(self) -> None:
        _run_checked(self, PyProdNeuronModelFixed, "a_in1", "a_in2")


class CheckedVector(PyGradedVecModelFixed):
    def run_spk(self) -> None:
        _run_checked(self, PyGradedVecModelFixed, "a_in")


class CheckedStep(PyLifModelBitAcc):
    def run_spk(self) -> None:
        _run_checked(self, PyLifModelBitAcc, "a_in")


class CheckedSigmaDelta(PySigmaDeltaModelFixed):
    def sigma_dynamics(self, a_in_data: np.ndarray) -> np.ndarray:
        name, neuron, limit, shape = self.proc_params["range"]
        wide = (a_in_data.astype(np.int64) + self.sigma).reshape(shape[::-1]).T
        if np.abs(wide).max() >= limit or neuron.is_beyond([wide]).any():
            raise RangeError(name)
        return super().sigma_dynamics(a_in_data)
