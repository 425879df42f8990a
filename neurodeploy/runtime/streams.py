"""`stream`: a network that takes frames as they come, and answers each."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from neurodeploy.data.chunks import Chunk, doubt
from neurodeploy.data.integers import for_network
from neurodeploy_sim.core.errors import NeuroDeployError, RangeError
from neurodeploy_sim.core.frame_player import FramePlayer
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.samples import Batch, batches
from neurodeploy_sim.core.simulation import Record, Run
from neurodeploy_sim.engines.step_player import StepPlayer

from .backends import Backend, Simulator, new_engine


class Stream:
    """`frames` counts the frames since it was made or reset. It takes one call at a time."""

    def __init__(self, simulator: Simulator) -> None:
        self.network, self.frames = simulator.network, 0
        self._simulator: Simulator | None = simulator
        self._player: FramePlayer | StepPlayer | None = None
        network, backend = self.network, simulator.backend
        if network.is_imported and backend in ("lava", "cuda"):
            raise NeuroDeployError(
                f'An imported network streams on the "cpu" and "reference" back ends, not on '
                f'"{backend}". Give `simulate` all of a recording\'s steps at once.'
            )
        if network.is_framed or network.is_imported:
            player = FramePlayer if network.is_framed else StepPlayer
            engine = new_engine(network, backend, simulator.threads)
            self._player = player(network, engine, simulator.record)

    def step(self, frame: Any) -> Run:
        """Answer one frame, without a batch axis: a tuple of arrays if there are several inputs."""
        if not self._simulator:
            raise NeuroDeployError("The stream is closed. Open a new one with `stream`.")
        batch = self._checked(frame)
        try:
            if self._player:
                run = self._player.step(batch)
            else:
                run = self._simulator.run(Chunk(batch, None, 0, 1))
        except RangeError as error:
            has_state = self.network.keeps_state or self.network.is_imported
            if has_state and self.frames and self._player and not self._player.frame:
                error.add_note("The stream has lost its state, and starts afresh.")
                self.frames = 0
            raise
        self.frames += 1
        return replace(run, frames=np.array([self.frames - 1]))

    def _checked(self, frame: Any) -> Batch:
        inputs = self.network.inputs
        shapes, names = [each.source_shape for each in inputs], [each.name for each in inputs]
        real = for_network(self.network, frame)
        batch, *more = batches(real, shapes, 1, "frame", names=lambda keys: names)
        if more:
            raise NeuroDeployError(
                f"step takes one frame, of shape {shapes[0]}, and this has {1 + len(more)}. Pass "
                "them one by one, or give `simulate` the clip."
            )
        if not self.frames:
            doubt(self.network, frame, batch)
        return batch

    def reset(self) -> None:
        """Forget all frames, as at the start of a new clip."""
        self.frames = 0
        if self._player:
            self._player.reset()

    def close(self) -> None:
        """Free the state, and end Lava's processes."""
        if self._player and hasattr(self._player.engine, "close"):
            self._player.engine.close()
        self._simulator = self._player = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def stream(
    snn: Network, backend: Backend = "auto", threads: int | None = None, record: Record = False
) -> Stream:
    """Start a stream. Its `step(frame)` gives a `Run` of one sample, with that frame's events.

    Sigma-delta and recurrent networks keep their state from frame to frame. So do imported ones,
    whose frame is a time step. Others take each frame as a still. The arguments are those of
    `simulate`.
    """
    return Stream(Simulator(snn, backend, threads, record=record))
