"""Streams samples through a running network, and watches over Lava's processes."""

import errno
import gc
import multiprocessing.connection
import os
import resource
import signal
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from lava.magma.core.run_conditions import RunContinuous

from neurodeploy_sim.encoding import Drive
from neurodeploy_sim.errors import NeuroDeployError

from ..host import emitted, feeder
from ..plan import Plan
from .bridge import Bridge, model_for
from .process import COMPILE_CONFIG, SpikingNetwork, run_config

Allocate = Callable[[str, tuple[int, ...], type], np.ndarray]


class Session:
    """Use it in a `with` block. The network is built once, and `record` names layers to return."""

    def __init__(
        self,
        plan: Plan,
        record: Sequence[str],
        on_chip: bool = False,
        as_on_chip: bool = False,
        stock_models: bool = False,
    ) -> None:
        self.plan, self.time = plan, 0
        self.layers = [layer for layer in plan.network.layers if layer.name in record]
        self.process = SpikingNetwork(plan, on_chip, as_on_chip)
        self.pipe, far_end = multiprocessing.Pipe()
        outputs = [self.process.outputs[layer.name] for layer in self.layers]
        bridge = Bridge(far_end, list(self.process.inputs.values()), outputs)
        self.config = run_config(on_chip, stock_models)
        self.config.exception_proc_model_map[Bridge] = model_for(bridge)
        self.stop_gently = on_chip or as_on_chip
        self.actors: list[Any] = []

    def __enter__(self) -> "Session":
        _lifeline.wanted = True
        gc.freeze()  # Or each process would copy the pages that the collector visits.
        try:
            executable = self.process.compile(self.config, dict(COMPILE_CONFIG))
            # The children inherit the mask, so Ctrl-C reaches only this process.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
            try:
                self.process.create_runtime(executable=executable)
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            self.process.run(RunContinuous())
        except BaseException as error:
            self._kill()
            if getattr(error, "errno", None) == errno.EMFILE:
                raise NeuroDeployError(
                    f"Lava needs more than the {resource.getrlimit(resource.RLIMIT_NOFILE)[0]} "
                    "open files that this shell allows. Raise the hard limit (ulimit -Hn)."
                ) from None
            raise
        finally:
            _lifeline.wanted = False
            gc.unfreeze()
        self.actors = self._infrastructure().actors
        return self

    def __exit__(self, failure: type | None, *_: object) -> None:
        try:
            if self.stop_gently and not failure:  # A chip must be handed back.
                self.pipe.send(None)
                self.process.stop()
        finally:
            self._kill()

    def run(
        self, drives: Sequence[Drive], allocate: Allocate | None = None
    ) -> dict[str, np.ndarray]:
        """Each recorded layer's output, of shape (samples, steps, channels, height, width)."""
        plan, count = self.plan, len(drives[0])
        allocate = allocate or (lambda _, shape, dtype: np.zeros(shape, dtype))
        trains = {
            each.name: allocate(
                each.name, (count, plan.steps, *each.shape), np.int8 if each.spiking else np.int64
            )
            for each in self.layers
        }
        while self.time % plan.period:
            self._step(self.time % plan.period, {})
        # One step more, which no process begins before all have ended the last without a fault.
        for time in range((count - 1) * plan.period + plan.latency + 1):
            sample, step = divmod(time, plan.period)
            if step == 0 and sample < count:
                # Later periods repeat the last sample, which is known to stay in range.
                self.feed = feeder(plan, [drive[sample : sample + 1] for drive in drives])
            due = {}
            for index, layer in enumerate(self.layers):
                place = divmod(time - plan.sends[layer.name], plan.period)
                if 0 <= place[0] < count and place[1] < plan.steps:
                    due[index] = place
            for index, received in self._step(step, due).items():
                layer = self.layers[index]
                trains[layer.name][due[index]] = emitted(plan, layer, received)
        return trains

    def _step(self, step: int, due: dict[int, Any]) -> dict[int, np.ndarray]:
        """Advance Lava by a step, and return what the layers in `due` emit."""
        values = self.feed(step) if step < self.plan.steps else {}
        wanted = {index: np.int8 if self.layers[index].spiking else np.int32 for index in due}
        self._receive()  # A large message would block for ever if nobody came to read it.
        self.pipe.send(([values.get(sender) for sender in self.process.inputs], wanted))
        self.time += 1
        return self._receive()

    def _receive(self) -> Any:
        """Lava itself would wait for ever for a process that has died."""
        ready = multiprocessing.connection.wait([self.pipe, *(a.sentinel for a in self.actors)])
        for actor in self.actors:
            if actor.sentinel in ready:
                raise self._cause(actor)
        return self.pipe.recv()

    def _cause(self, ended: Any) -> Exception:
        for actor in self.actors:
            if actor.exception:
                error, trace = actor.exception
                if isinstance(error, NeuroDeployError):
                    return error
                place = [line.strip() for line in trace.splitlines() if 'File "' in line][-1]
                return NeuroDeployError(f"Lava failed: {type(error).__name__}: {error} ({place})")
        multiprocessing.Process.join(ended)
        return NeuroDeployError(
            f"One of Lava's processes ended with status {ended.exitcode}. Status -9 usually means "
            "too little memory, and -7 too little room in /dev/shm."
        )

    def _infrastructure(self) -> Any:
        return self.process.runtime and self.process.runtime._messaging_infrastructure

    def _kill(self) -> None:
        """Lava's own `stop` needs every process to answer."""
        infrastructure = self._infrastructure()
        if not infrastructure:
            return
        for actor in infrastructure.actors:
            if not actor._is_done:
                actor.kill()
        self.process.runtime._is_started = False
        self.process.stop()


class _Lifeline:
    """Ends Lava's processes when their parent dies, even if it is killed outright."""

    def __init__(self) -> None:
        self.wanted = False
        self.reading, self.writing = os.pipe()
        os.register_at_fork(after_in_child=self._follow_parent)

    def _follow_parent(self) -> None:
        if self.wanted:
            self.wanted = False
            os.close(self.writing)
            threading.Thread(target=self._wait, daemon=True).start()

    def _wait(self) -> None:
        os.read(self.reading, 1)
        os._exit(1)


_lifeline = _Lifeline()
