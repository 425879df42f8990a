"""What tuning may change. With a calibration, it determines the network."""

from collections import defaultdict
from copy import copy

import torch

from ..calibration.calibrate import Calibration
from ..codes import Code
from ..lowering.rates import RateModel
from ..settings import Settings
from .bands import choose_bands
from .curves import fit_pieces
from .idle_channels import idle_channels
from .precision import choose_units
from .ranges import choose_ranges
from .scales import Scales
from .trained import weights_to_keep


class Parameters:
    """`model` has the weights and biases, and `initial` each channel's first potential, in spikes.

    `headroom` multiplies the range that a layer keeps free for its potentials. `prices` has the
    squared error that each layer accepts to save an event, and `greatest` a framed one's limit.
    `bands` has sigma-delta layers' dead bands, in units. No weight reads what `idle` marks.
    `trained` has the integers of the connections that keep a quantised model's.
    """

    def __init__(
        self, calibration: Calibration, codes: dict[str, Code], settings: Settings
    ) -> None:
        lowered, device = calibration.lowered, calibration.model.device
        self.codes, self.settings = codes, settings
        self.model = RateModel(lowered, device)
        self.trained = weights_to_keep(lowered, codes, settings)
        self.scales, self.greatest = Scales(lowered, device, self.trained), dict[str, int]()
        self.idle: dict[str, torch.Tensor] = {}
        self.inputs, self.bands = lowered.inputs, dict[str, int]()
        if calibration.changes:
            chosen = choose_bands(calibration, self.scales, codes, settings)
            self.prices, self.greatest, self.bands, self.inputs = chosen
        elif settings.framed:
            self.prices, self.greatest = choose_units(calibration, self.scales, codes, settings)
            self.idle = idle_channels(calibration, self.scales, codes, self.prices)
        else:
            self.prices = choose_ranges(calibration, self.scales, codes, settings)
        rounds = settings.reset == "subtract" and not settings.recipe.spiking_yolo
        self.initial = {
            name: 0.5 * rounds + torch.zeros(lowered.shapes[name][0], device=device)
            for name in self.scales.logarithms
        }
        # A quarter of what one spike in the whole run stands for.
        finest = 1 / (4 if settings.framed else 4 * settings.steps)
        self.pieces = {
            each.name: fit_pieces(
                each,
                calibration.statistics[each.name],
                self.scales[each.name].cpu().numpy() * finest,
            )
            for each in lowered.populations
            if codes[each.name].rule == "curve"
        }
        self.readout: tuple[int, ...] = ()
        self.headroom: dict[str, float] = defaultdict(lambda: 1.0)

    def copy(self) -> "Parameters":
        """One that later changes to this do not reach. Both keep the same headroom."""
        twin = copy(self)
        twin.model, twin.scales = copy(self.model), copy(self.scales)
        twin.model.weights, twin.model.biases = dict(self.model.weights), dict(self.model.biases)
        twin.scales.logarithms = {k: v.detach().clone() for k, v in self.scales.logarithms.items()}
        twin.initial = {name: each.detach().clone() for name, each in self.initial.items()}
        return twin
