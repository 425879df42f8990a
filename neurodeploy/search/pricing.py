"""What a network that a search tries answers on the held-out samples, and what that costs."""

from collections.abc import Iterator

import numpy as np

from neurodeploy.analysis.energy import priced, prices_messages
from neurodeploy.conversion.job import Job
from neurodeploy.cost.prices import CostModel
from neurodeploy.cost.snn_counts import spike_totals
from neurodeploy.data.chunks import Chunk, chunks
from neurodeploy.results.totals import Totals, add_up
from neurodeploy.runtime.backends import Simulator, engine_for
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.sequences import frame_by_frame
from neurodeploy_sim.core.simulation import Run


def _runs(job: Job, network: Network, record: bool, which: slice) -> Iterator[tuple[Chunk, Run]]:
    if job.held_clips:  # Of a stream, the later frames count.
        run = job.held_clips[which].play(network, engine_for(network))
        yield Chunk(job.held.arrays, None, 0, 0), run
        return
    held = job.recurrence.held[0] if job.recurrence else job.held
    for chunk in chunks(network, held[which].arrays, layers=record):
        yield chunk, Simulator(network, record=record).run(chunk)


def held_out_run(
    job: Job, network: Network, cost: CostModel, count: int | None = None
) -> tuple[list[np.ndarray], float]:
    """The outputs for the first `count` samples, and the joules that one takes in a pipeline."""
    network = frame_by_frame(network) if job.recurrence else network
    outputs, totals = [], Totals()
    for chunk, run in _runs(job, network, prices_messages([cost]), slice(count)):
        outputs.append(run.outputs)
        totals = add_up([totals, spike_totals(network, chunk, run)])
    (estimate,) = priced(network, totals, None, [cost]).estimates.values()
    return list(map(np.concatenate, zip(*outputs, strict=True))), estimate.pipelined
