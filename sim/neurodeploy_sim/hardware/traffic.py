"""The work that spikes cause on each core, and the messages between cores."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .axes import Reach
from .placement import Placement, feeds_host
from .resources import reaches


@dataclass(frozen=True, eq=False)
class Activity:
    """Means for a sample: each spiking layer's spikes by neuron, and each connection's events."""

    spikes: Mapping[str, np.ndarray]
    events: Sequence[float]
    steps: float


@dataclass(frozen=True, eq=False)
class Traffic:
    """Arrays with an entry for each core. A spike sends a message to each core that it reaches.

    `sent` and `received` include the host's messages. A core's messages go `off_chip`, or travel
    `hops_across` and `hops_down` its mesh. `events` has the synaptic events of each connection
    that runs on the chip, for its target's cores in their grid's shape.
    """

    spikes: np.ndarray
    sent: np.ndarray
    received: np.ndarray
    off_chip: np.ndarray
    hops_across: np.ndarray
    hops_down: np.ndarray
    events: dict[int, np.ndarray]


def _gather(
    spikes: np.ndarray, matrices: Iterable[tuple[np.ndarray | float, np.ndarray, np.ndarray, int]]
) -> np.ndarray:
    """Multiply each axis by its matrix, given as values, rows, columns and the number of rows."""
    for values, rows, columns, height in matrices:
        entries = values * np.ones(len(rows)), (rows, columns)
        summed = sparse.csr_array(entries, (height, len(spikes))) @ spikes.reshape(len(spikes), -1)
        spikes = np.moveaxis(summed.reshape(height, *spikes.shape[1:]), 0, -1)
    return spikes


def _arrivals(spikes: np.ndarray, reach: Sequence[Reach], synapses: bool) -> np.ndarray:
    return _gather(
        spikes,
        (
            (r.pairs.targets if synapses else 1, r.pairs.block, r.pairs.source, r.blocks)
            for r in reach
        ),
    )


def _spikes(placement: Placement, activity: Activity | None, name: str) -> np.ndarray:
    known = activity.spikes.get(name) if activity else None
    return np.ones(placement.network[name].shape) if known is None else known


def _links(placement: Placement, activity: Activity | None) -> Iterator[tuple[np.ndarray, ...]]:
    """For each projection between layers: messages, senders and receivers."""
    for projection in placement.projections:
        if projection.connection is None or projection.source not in placement.layers:
            continue
        source, target = placement.layers[projection.source], placement.layers[projection.target]
        reach = reaches(projection, target.grid)
        senders, receivers, routes = zip(*map(Reach.routes, reach, source.grid), strict=True)
        matrices = zip(
            [1] * 3, routes, (r.pairs.source for r in reach), map(len, senders), strict=True
        )
        counts = _gather(_spikes(placement, activity, projection.source), matrices)
        ends = source.cores[np.ix_(*senders)], target.cores[np.ix_(*receivers)]
        yield tuple(each.ravel() for each in (counts, *ends))


def message_matrix(placement: Placement, activity: Activity | None = None) -> sparse.csr_array:
    """Messages from each core (the row) to each core. See `count_traffic`."""
    shape = placement.cores, placement.cores
    parts = (sparse.csr_array((n, tuple(ends)), shape) for n, *ends in _links(placement, activity))
    return sum(parts, sparse.csr_array(shape))


def _receiving(
    placement: Placement, activity: Activity | None
) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    by_connection = defaultdict(list)
    for projection in placement.projections:
        if projection.connection is not None:
            by_connection[projection.connection].append(projection)
    received, events = np.zeros(placement.cores), {}
    for number, parts in by_connection.items():
        source, target = parts[0].source, placement.layers[parts[0].target]
        spikes = _spikes(placement, activity, source)
        reach = [reaches(each, target.grid) for each in parts]
        arriving, met = (
            np.sum([_arrivals(spikes, each, synapses) for each in reach], axis=0)
            for synapses in (False, True)
        )
        # The simulation's count leaves out weights of zero, and tells how much an input fired.
        share = activity.events[number] / met.sum() if activity and met.any() else 1
        events[number] = met * share
        received[target.cores] += arriving * (1 if source in placement.layers else share)
    return received, events


def count_traffic(placement: Placement, activity: Activity | None = None) -> Traffic:
    """Without `activity`, the traffic if every neuron and input fired once."""
    total = placement.cores
    fired, sent, off_chip, across, down = np.zeros((5, total))
    for name, placed in placement.layers.items():
        if placed.layer.spiking:
            spikes = _spikes(placement, activity, name).ravel()
            own = np.bincount(placed.core_of_neurons().ravel(), spikes, total)
            fired += own
            sent += own * feeds_host(placement.network, placed.layer)
    chip, column, row = placement.chip.locate(np.arange(total))
    for counts, senders, receivers in _links(placement, activity):
        leaving = counts * (chip[senders] != chip[receivers])
        sent += np.bincount(senders, counts, total)
        off_chip += np.bincount(senders, leaving, total)
        for hops, tile in ((across, column), (down, row)):
            distance = abs(tile[senders] - tile[receivers])
            hops += np.bincount(senders, (counts - leaving) * distance, total)
    received, events = _receiving(placement, activity)
    return Traffic(fired, sent, received, off_chip, across, down, events)
