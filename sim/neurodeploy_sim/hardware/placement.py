"""Cutting each layer into as few equal boxes as fit a core, and numbering the cores."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from math import inf, prod

import numpy as np

from neurodeploy_sim.core.collective_neurons import Grouped
from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.layers import Layer
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.window import Shape

from . import lava_rules, resources
from .axes import Cut
from .chip import RESOURCES, WORD_BYTES, Chip
from .projections import Projection, projections
from .resources import Grid, Usage, cores, neurons, poolings

_SMALLER_FAN_IN = (
    "Give it fewer inputs: pool or stride before it, or narrow the layer that feeds it"
)
_SMALLER_WINDOW = "Pool in several stages with smaller windows, or take the average"
_REMEDIES = {
    "compartments": _SMALLER_WINDOW,
    "places": _SMALLER_WINDOW,
    "input_axons": _SMALLER_FAN_IN,
    "synapse_bytes": _SMALLER_FAN_IN,
    "memory_bytes": _SMALLER_FAN_IN,
    "output_axons": "Its spikes go to too many cores: narrow the layers that it feeds",
}


class DoesNotFit(NeuroDeployError):
    """A layer exceeds a core however it is cut, or the network exceeds the chips allowed."""


@dataclass(frozen=True, eq=False)
class PlacedLayer:
    """The arrays have an entry for each box, in the grid's shape. `cores` has its core's number."""

    layer: Layer
    grid: Grid
    cores: np.ndarray
    usage: Usage

    @property
    def box(self) -> tuple[int, ...]:
        return tuple(cut.size for cut in self.grid)

    def core_of_neurons(self) -> np.ndarray:
        """In the layer's shape."""
        return self.cores[np.ix_(*(np.arange(cut.stop) // cut.size for cut in self.grid))]

    def fullness(self, chip: Chip) -> dict[str, float]:
        """The share of each limit that the core which needs most of it takes."""
        return {key: float(self.usage[key].max() / most) for key, most in chip.limits.items()}

    def binding(self, chip: Chip) -> str:
        shares = self.fullness(chip)
        return max(shares, key=shares.__getitem__)


@dataclass(frozen=True, eq=False)
class Placement:
    network: Network
    chip: Chip
    layers: dict[str, PlacedLayer]
    projections: list[Projection]

    @cached_property
    def cores(self) -> int:
        return sum(each.cores.size for each in self.layers.values())

    @property
    def chips(self) -> int:
        return -(-self.cores // self.chip.cores)

    @property
    def summary(self) -> str:
        cores, chips = self.cores, self.chips
        return (
            f"{self.chip.description}: {cores:,} core{'s' * (cores > 1)} on {chips:,} "
            f"chip{'s' * (chips > 1)} ({self.chip.cores:,} cores a chip)"
        )

    @property
    def overpooled(self) -> list[str]:
        """The layers that fit only if a pool's inputs share weights, which Lava cannot do."""
        return list(dict.fromkeys(each.target for each in self.projections if each.overpooled))

    def by_core(self, key: str) -> np.ndarray:
        """The "neurons" or one of `RESOURCES`, for every core in order."""
        values = np.zeros(self.cores, np.int64)
        for each in self.layers.values():
            values[each.cores] = each.usage[key]
        return values


def feeds_host(network: Network, layer: Layer) -> bool:
    """Whether its spikes go to the host. A read-out has none: the host reads its state."""
    return layer.spiking and layer.name in network.tail.inputs


class _Planner:
    def __init__(self, network: Network, chip: Chip) -> None:
        self.network, self.chip, self.limits = network, chip, chip.limits
        self.projections = projections(network, chip)
        self.rules = lava_rules if chip.compiler == "lava" else resources
        self.grids: dict[str, Grid] = {}
        self.incoming, self.outgoing = defaultdict(list), defaultdict(list)
        for each in self.projections:
            self.incoming[each.target].append(each)
            self.outgoing[each.source].append(each)
        self.poolings = {each.name: poolings(network, each) for each in network.layers}

    def grid(self, layer: Layer, box: Shape) -> Grid:
        return tuple(map(Cut, (0, 0, 0), layer.shape, box, self.poolings[layer.name]))

    def targets(self, source: str, grids: dict[str, Grid]) -> list[tuple[Projection, Grid]]:
        return [
            (each, grids[each.target]) for each in self.outgoing[source] if each.target in grids
        ]

    def usage(self, layer: Layer, grid: Grid) -> Usage:
        targets = self.targets(layer.name, self.grids | {layer.name: grid})
        axons = self.rules.output_axons(self.chip, grid, targets, feeds_host(self.network, layer))
        usage = self.rules.receiving(self.chip, layer, grid, self.incoming[layer.name])
        words = usage["compartments"] + usage["input_axons"] + axons
        memory = usage["synapse_bytes"] + WORD_BYTES * words
        return usage | {"output_axons": axons, "memory_bytes": memory}

    def reachable(self, layer: Layer, grid: Grid) -> bool:
        """Whether one neuron of each layer that feeds this grid has axons enough to do so."""
        grids, most = self.grids | {layer.name: grid}, self.limits.get("output_axons", inf)
        sources = {each.source for each in self.incoming[layer.name]} & self.poolings.keys()
        spare = most - self.chip.shared_axon_slots  # For its reset.
        needs = (self.rules.fan_out_axons(self.chip, self.targets(name, grids)) for name in sources)
        return all(each <= spare for each in needs)

    def exceeded(self, usage: Usage) -> str | None:
        over = (
            key for key, most in self.limits.items() if key in usage and usage[key].max() > most
        )
        return next(over, None)

    def fits(self, layer: Layer, box: Shape) -> bool:
        return not self.exceeded(self.usage(layer, self.grid(layer, box)))

    def require_room(self, layer: Layer, usage: Usage) -> None:
        """`usage` is that of cores with a single neuron."""
        if key := self.exceeded(usage):
            raise DoesNotFit(
                f"Layer '{layer.name}' does not fit {self.chip.description}: one neuron needs "
                f"{usage[key].max():,} {RESOURCES[key]}, and a core has {self.limits[key]:,}. "
                f"{_REMEDIES[key]}."
            )

    def search(self, layer: Layer, more_than: int, considerate: bool) -> Grid | None:
        """The grid with the fewest cores, and of those the one that hears the fewest senders."""
        name, (depth, height, width) = layer.name, layer.shape
        # Thinner boxes need less of everything, unless the layer feeds itself.
        loops = any(p.source == name and p.connection is not None for p in self.incoming[name])
        depths, *places = self.rules.sizes(layer.shape, partial(self.fits, layer))
        if isinstance(neuron := layer.neuron, Grouped) and not neuron.pooled:
            group = depth // neuron.groups  # Its neurons read each other, so they share a core.
            if self.fits(layer, (group, 1, 1)):
                depths = [each for each in depths if not each % group] or [group]
        best, least = None, (inf, inf)
        for rows, columns in sorted(product(*places), key=prod, reverse=True):
            across = -(-height // rows) * -(-width // columns)
            grids = [
                self.grid(layer, (channels, rows, columns))
                for channels in depths
                if channels * rows * columns <= self.chip.compartments
                and more_than < across * -(-depth // channels) <= least[0]
            ]
            probe = best and not loops and len(grids) > 2
            if probe and self.exceeded(self.usage(layer, grids[-1])):
                continue
            for grid in grids:
                if considerate and not self.reachable(layer, grid):
                    break
                if not self.exceeded(usage := self.usage(layer, grid)):
                    if (cost := (cores(grid), usage["heard"].sum())) < least:
                        best, least = grid, cost
                    break
        return best

    def cut(self, layer: Layer, more_than: int) -> Grid:
        middle = tuple(
            Cut(length // 2, length // 2 + 1, 1, pooling)
            for length, pooling in zip(layer.shape, self.poolings[layer.name], strict=True)
        )
        alone = self.rules.receiving(self.chip, layer, middle, self.incoming[layer.name])
        self.require_room(layer, alone)
        grid = self.search(layer, more_than, True) or self.search(layer, more_than, False)
        if grid is None:
            grid = self.grid(layer, (1, 1, 1))
            self.require_room(layer, self.usage(layer, grid))
        return grid

    def plan(self) -> None:
        """Last layer first, as output axons depend on the targets' cuts. Loops take more rounds."""
        settled = False
        while not settled:
            settled = True
            for layer in reversed(self.network.layers):
                grid = self.grids.get(layer.name)
                if grid is None or self.exceeded(self.usage(layer, grid)):
                    self.grids[layer.name] = self.cut(layer, cores(grid) if grid else 0)
                    settled = False


def _require_chips(placement: Placement, chips: int) -> None:
    room, layers = chips * placement.chip.cores, placement.layers.values()
    if placement.cores <= room:
        return
    first = next(each for each in layers if each.cores.max() >= room)
    largest = max(layers, key=lambda each: each.cores.size)
    raise DoesNotFit(
        f"The network needs {placement.cores:,} cores of {placement.chip.description}, and the "
        f"limit is {room:,} ({chips:,} x {placement.chip.cores:,}). They run out at layer "
        f"'{first.layer.name}'. Allow {placement.chips:,} chips, or shrink the input or the "
        f"largest layer: '{largest.layer.name}' takes {largest.cores.size:,} cores, bound by its "
        f"{RESOURCES[largest.binding(placement.chip)]}."
    )


def place(network: Network, chip: Chip, chips: int | None = None) -> Placement:
    """Give every neuron a core, on at most `chips` chips. A core holds part of one layer."""
    if chips is not None and (not isinstance(chips, int | np.integer) or chips < 1):
        raise NeuroDeployError(f"chips must be a whole number of at least 1, not {chips!r}.")
    planner = _Planner(network, chip)
    planner.plan()
    layers, first = {}, 0
    for layer in network.layers:
        grid = planner.grids[layer.name]
        # The cores of one place get consecutive numbers, since they hear the same spikes.
        numbers = np.arange(cores(grid)).reshape(grid[1].blocks, grid[2].blocks, -1)
        usage = {"neurons": neurons(grid), **planner.usage(layer, grid)}
        layers[layer.name] = PlacedLayer(layer, grid, first + np.moveaxis(numbers, -1, 0), usage)
        first += numbers.size
    placement = Placement(network, chip, layers, planner.projections)
    if chips is not None:
        _require_chips(placement, chips)
    return placement
