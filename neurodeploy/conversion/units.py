"""Chooses thresholds, exponents and units.

Each channel has a unit: the source model's value of one step of integer current. It must be small,
for precise weights, yet large enough that the weights fit their bits and the potential its range.
An IF layer's units are its scales over its one threshold. Other neurons rescale by channel.
"""

from collections.abc import Sequence
from math import ceil, inf, log2

import torch

from neurodeploy_sim.errors import NeuroDeployError
from neurodeploy_sim.network import Input, state_limit
from neurodeploy_sim.neurons import DECAY_UNIT, INPUT_GAIN
from neurodeploy_sim.synapses import WEIGHT_BITS, Connection

from .codes import Code
from .plan import Population
from .scales import Scales
from .settings import Settings
from .statistics import LayerStatistics

HEADROOM, TRACKER_HEADROOM = 1.25, 4
"""Room above the calibration's greatest current, at `max_steps`. An IF has few bits to spare."""
READOUT_HEADROOM = 16
"""A read-out takes single steps' currents, and a burst is far above the mean."""
OUTLIER_SHARE = 0.05
"""The share of channels whose scale is raised, rather than let them set everyone's precision."""
COARSE_THRESHOLD = 48
"""Below this the weights get so few bits that up to half of the live channels give way."""
MIN_THRESHOLD, MAX_THRESHOLD = 4, 1 << 14

Rows = dict[Connection, torch.Tensor]
"""For each of a layer's connections, each channel's largest weight for one spike."""


class Units:
    def __init__(
        self,
        inputs: Sequence[Input],
        scales: Scales,
        statistics: dict[str, LayerStatistics],
        codes: dict[str, Code],
        settings: Settings,
    ) -> None:
        self.scales, self.statistics, self.codes, self.settings = (
            scales,
            statistics,
            codes,
            settings,
        )
        self.top = (1 << (settings.weight_bits or WEIGHT_BITS) - 1) - 1
        self._host = {source.name for source in inputs if source.on_host}
        self._limit = state_limit(settings.schedule)

    def _range_unit(self, population: Population, port: int) -> torch.Tensor:
        """The least unit that keeps the potential within its range."""
        code, settings = self.codes[population.name], self.settings
        peak = self.statistics[population.name].peak[port].clamp(min=1e-20)
        if code.rule == "read-out":
            return peak * READOUT_HEADROOM / self._limit
        if code.rule != "if":
            return peak * settings.longest_run * TRACKER_HEADROOM / self._limit
        remembered = min(
            settings.longest_run, 2 * DECAY_UNIT / settings.decay if settings.decay else inf
        )
        return peak * remembered * HEADROOM * INPUT_GAIN / self._limit

    def _main(self, rows: Rows, port: int) -> Connection:
        """The connection whose precision matters most. The others make do with an exponent."""
        return max(
            (each for each in rows if each.port == port), key=lambda each: each.weights.weight.size
        )

    def free(self, population: Population, rows: Rows, port: int) -> torch.Tensor:
        """Each channel's unit, for a neuron that rescales by channel."""
        main, least = self._main(rows, port), self._range_unit(population, port)
        unit = rows[main] / self.top
        # The exponent lets the weights keep their bits while the unit becomes as fine as the range
        # allows, for the sake of the bias. Only the host's exponent can make the unit coarser.
        live = unit > 1e-6 * unit.max()
        needed = float((least / unit)[live].quantile(1 - 2 * OUTLIER_SHARE)) if live.any() else 1
        # A read-out's bias is precise enough as it is, and NetX has no exponent to give it.
        finest = 0 if population.kind == "read-out" else self._finest_exponent(main)
        unit = unit * 2.0 ** min(max(ceil(log2(needed)), finest), 23 * (main.source in self._host))
        # A shortcut shares one exponent among its channels, so none may be far finer than the rest.
        for each in rows:
            if each is not main and each.port == port:
                ratio = (rows[each] / unit.maximum(least)).quantile(1 - OUTLIER_SHARE)
                least = least.maximum(rows[each] / ratio.clamp(min=self.top))
        return unit.maximum(least)

    def _finest_exponent(self, connection: Connection) -> int:
        """Less by as many bits as one step's worst current leaves of 32, and at most six."""
        if connection.source in self._host:
            return 0
        spike = self.codes[connection.source].high if connection.source in self.codes else 1
        worst = connection.weights.weight[0].size * connection.pooled * spike * self.top
        return -min(max(29 - worst.bit_length(), 0), 6)

    def threshold(self, population: Population, rows: Rows) -> int:
        """The largest threshold that suits nearly all channels. The others' scales give way."""
        name, code = population.name, self.codes[population.name]
        main, least = self._main(rows, 0), self._range_unit(population, 0)
        needed = rows[main] / self.top
        if main.source in self._host:
            # The host's exponent may be negative, so the range alone decides the threshold.
            scales = self.scales[name]
            finest = scales / (scales / least).quantile(OUTLIER_SHARE)
            excess = float((needed / finest).quantile(1 - 2 * OUTLIER_SHARE).clamp(2**-24, 1))
            needed = needed / 2 ** ceil(log2(excess))
        least = least.maximum(needed) * code.gain
        most = (population.ceiling or inf) / code.limit
        self.scales.bound(name, self.scales[name], most)
        room = self.scales[name] / least
        live = room[self.statistics[name].mean > 0]
        usual = min(float(live.median()) if len(live) else inf, COARSE_THRESHOLD)
        best = max(float(room.quantile(OUTLIER_SHARE)), usual)
        best = min(best, most / float(least.max()), MAX_THRESHOLD)
        if best < MIN_THRESHOLD:
            raise NeuroDeployError(
                f"Layer '{name}' cannot run for {self.settings.longest_run} steps within the "
                "chip's range. Take fewer steps, or weight_bits=None."
            )
        # The reset is a weight too: a mantissa and an exponent.
        spare = max(int(best).bit_length() - (WEIGHT_BITS - 1), 0)
        threshold = int(best) >> spare << spare
        self.scales.bound(name, least * threshold)
        return threshold

    def exponent(self, connection: Connection, rows: torch.Tensor) -> int:
        if self.settings.weight_bits is None:
            return 0
        exponent = ceil(log2(max(float(rows.max()) / (self.top + 0.5), 2.0**-24)))
        return exponent if connection.source in self._host else max(exponent, 0)
