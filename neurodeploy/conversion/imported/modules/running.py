"""Runs a fresh copy of a spiking module on samples, and notes what its neurons take and give."""

import copy
import inspect
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from neurodeploy.ann.spiking import Dynamics, Library, library_of

from .recording import Emission, Recorder, View

INPUT = "input"
KEPT_SAMPLES = 3
MOST_USES = 64
"""Of one neuron module in a step."""

STEPWISE, CONSTANT, OWN_STEPS = (
    "one step a call",
    "a constant input in each call",
    "a constant input",
)
SEQUENCES: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "(samples, steps, ...)": lambda x: x,
    "(steps, samples, ...)": lambda x: x.transpose(0, 1),
    "(samples, ..., steps)": lambda x: x.movedim(1, -1),
    "(samples x steps, ...)": lambda x: x.flatten(0, 1),
}
"""The layouts in which a module may take all steps at once, from that of the data."""


class Misfit(Exception):
    """The module does not take its data in this way."""


@dataclass(frozen=True)
class Calling:
    """How a module is called. `states` gives the length of each argument after the input: None
    for a tensor, or that of a list. `steps` is None where the module has its own.
    """

    layout: str
    samples: int
    steps: int | None
    states: tuple[int | None, ...] = ()

    @property
    def timed(self) -> bool:
        return self.layout not in (CONSTANT, OWN_STEPS)

    @property
    def stepwise(self) -> bool:
        return self.layout in (STEPWISE, CONSTANT)


class Call(NamedTuple):
    """One call of a neuron, by step and sample. `feedback` joins the next step's `current`."""

    current: View
    feedback: View | None
    spikes: np.ndarray
    noise: np.ndarray


class _Detaching(TorchFunctionMode):
    """A state that training left behind is part of a graph, which `deepcopy` refuses."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.__deepcopy__:
            x = args[0].detach()
            return x.to("cpu", torch.float32 if x.is_floating_point() else None, copy=True)
        return func(*args, **kwargs or {})


def _at_rest(original: nn.Module) -> nn.Module:
    """A copy for inference. Sinabs' own way of copying fails on its recurrent layers."""
    memo = {id(part): object.__new__(type(part)) for part in original.modules()}
    with _Detaching():
        for part in original.modules():
            vars(memo[id(part)]).update(copy.deepcopy(vars(part), memo))
    module: nn.Module = memo[id(original)]
    part_: Any
    for part_ in module.cpu().float().eval().modules():
        if hasattr(part_, "_memories"):
            part_.reset()
        elif library_of(part_):
            for name in part_._buffers.keys() & {"mem", "syn", "spk", "v_mem", "i_syn"}:
                part_._buffers[name] = torch.zeros(0)
        elif isinstance(part_, nn.LPPool2d) and part_.norm_type == 1:
            part_.forward = partial(_sum_pool, part_)  # type: ignore[method-assign]
    return module


@contextmanager
def _registered(module: nn.Module) -> Iterator[None]:
    """snnTorch resets the neurons on its list. For now those are the copy's, and not the user's."""
    listed = [part for part in module.modules() if isinstance(getattr(part, "instances", 0), list)]
    instances: Any = listed[0].instances if listed else []
    before, instances[:] = list(instances), listed
    try:
        yield
    finally:
        instances[:] = before


def _sum_pool(pool: Any, x: torch.Tensor) -> torch.Tensor:
    """Sinabs' sum pool, without the signs and powers that torch spells it in."""
    return F.avg_pool2d(x, pool.kernel_size, pool.stride, 0, pool.ceil_mode, divisor_override=1)


def _attributes(module: nn.Module) -> dict[tuple[str, str], torch.Tensor]:
    """The tensors that a module may keep its state in."""
    return {
        (path, name): x
        for path, part in module.named_modules()
        if not library_of(part)
        for name, x in (vars(part) | part._buffers).items()
        if isinstance(x, torch.Tensor)
    }


def states_of(module: nn.Module) -> list[tuple[int | None, ...]]:
    """The states that `forward` may take after its input: see `Calling`."""
    given = list(inspect.signature(module.forward).parameters.values())[1:]
    given = [each for each in given if each.kind is each.POSITIONAL_OR_KEYWORD]
    required = sum(each.default is each.empty for each in given)
    optional = next(
        (n for n, x in enumerate(given) if x.default not in (x.empty, None)), len(given)
    )
    neurons = [part for part in module.modules() if library_of(part)]
    variables = sum(len(part._buffers.keys() & {"mem", "syn", "spk"}) for part in neurons)
    found = [(None,) * required, (None,) * optional, (variables,) * optional]
    return list(dict.fromkeys(found))


class Trial:
    """One run. `calls` goes by neuron, and `output` has the steps first if it was `stepwise`.

    With `noisy`, every neuron's input gets noise that makes it fire, whatever the data. `stale`
    names attributes that hold a state, which then starts at zero; `changed` lists such ones.
    """

    def __init__(
        self,
        original: nn.Module,
        dynamics: dict[str, Dynamics],
        calling: Calling,
        samples: np.ndarray,
        noisy: bool = False,
        stale: frozenset[tuple[str, str]] = frozenset(),
    ) -> None:
        self.calling, self.dynamics, self.recorder = calling, dynamics, Recorder(not noisy)
        self.calls: dict[str, list[Call]] = {}
        self._rng = np.random.default_rng(0) if noisy else None
        self._carried: dict[object, torch.Tensor] = {}
        self._calls_allowed = 0
        self.samples = samples[np.arange(calling.samples) % len(samples)]
        with torch.no_grad(), torch.random.fork_rng([]), warnings.catch_warnings(action="ignore"):
            module = _at_rest(original)
            for path, name in stale:
                part = module.get_submodule(path)
                setattr(part, name, torch.zeros_like(getattr(part, name)))
            before = _attributes(module)
            for name, part in module.named_modules():
                part.forward = partial(self._forward, name, part, part.forward)  # type: ignore[method-assign]
            with _registered(module), nullcontext() if noisy else self.recorder:
                self.outputs = self._run(module, torch.tensor(self.samples))
        after = _attributes(module)
        self.changed = frozenset(k for k, x in before.items() if after.get(k, x) is not x)

    def _run(self, module: nn.Module, x: torch.Tensor) -> list[torch.Tensor]:
        calling = self.calling
        steps = x.transpose(0, 1) if calling.timed else x[None]
        self.recorder.write(steps, Emission(INPUT, -1, "spikes"))
        # snnTorch's neurons start from an empty tensor, which here stands for its state ever after.
        states = [
            torch.zeros(0) if count is None else [torch.zeros(0) for _ in range(count)]
            for count in calling.states
        ]

        def call(given: torch.Tensor) -> list[torch.Tensor]:
            self._calls_allowed += MOST_USES if calling.stepwise else 1 << 30
            given = given.clone(memory_format=torch.contiguous_format)
            return self._tensors(module(given, *map(_listed_anew, states)))

        if not calling.stepwise:
            return call(SEQUENCES.get(calling.layout, lambda x: x)(x))
        results = [call(steps[t * calling.timed]) for t in range(calling.steps or 1)]
        return [torch.stack(each) for each in zip(*results, strict=True)]

    def _tensors(self, result: Any) -> list[torch.Tensor]:
        """What a module returned. A list with a tensor for each step counts as one."""
        counts = {len(each) for each in self.calls.values()}

        def is_train(x: Any) -> bool:
            listed = isinstance(x, list) and len(x) in counts and not self.calling.stepwise
            return listed and all(getattr(each, "shape", None) == x[0].shape for each in x)

        leaves = (torch.stack(x) if is_train(x) else x for x in tree_leaves(result, is_train))
        return [x for x in leaves if isinstance(x, torch.Tensor)]

    def _forward(self, name: str, part: Any, forward: Any, *args: Any, **kwargs: Any) -> Any:
        self.recorder.layers.append(name or "forward")
        library = library_of(part)
        if library and not self.recorder.paused:
            result = self._step(name, part, library, forward, args, kwargs)
        else:
            result = forward(*args, **kwargs)
        self.recorder.layers.pop()
        return result

    def _step(
        self, name: str, part: Any, library: Library, forward: Any, args: Any, kwargs: Any
    ) -> Any:
        recorder, calls = self.recorder, self.calls.setdefault(name, [])
        samples, rule = self.calling.samples, self.dynamics[name]
        bound = inspect.signature(forward).bind(*args, **kwargs)
        x, *given = bound.args

        def by_step(tensor: torch.Tensor) -> torch.Tensor:
            return library.by_step(part, tensor, samples)

        if by_step(x).shape[1:2] != (samples,):
            raise Misfit(f"'{name}' gets an input of {tuple(x.shape)} from {samples} samples")
        if self.calling.stepwise and (len(by_step(x)) > 1 or len(calls) >= self._calls_allowed):
            raise Misfit(f"'{name}' takes several steps in a call")
        current, noise = recorder.view(by_step(x)), np.zeros((len(by_step(x)), 1), np.float16)
        with recorder.pausing():
            if self._rng:
                noise = _noise(self._rng, rule, current.shape)
                x = x.clone(memory_format=torch.contiguous_format)
                by_step(x).add_(torch.from_numpy(noise))
            carried = [self._carried.get(_storage(each), each) for each in given]
            result = tree_map(
                lambda each: each.contiguous().clone(), forward(x, *carried, **bound.kwargs)
            )
            spikes, *states = tree_leaves(result)
            for each, state in zip(given[::-1], [spikes, *states][::-1], strict=False):
                if isinstance(each, torch.Tensor) and not each.numel():
                    self._carried[each.untyped_storage()] = state
            sent = by_step(spikes)[:, :KEPT_SAMPLES].numpy()
            with np.errstate(all="ignore"):
                counted = np.nan_to_num(np.rint(sent / rule.size)).clip(-1, 999).astype(np.int16)

        def mark(tensor: Any, kind: str) -> None:
            if isinstance(tensor, torch.Tensor) and tensor.numel():
                recorder.write(tensor, Emission(name, len(calls), kind))

        mark(by_step(spikes), "spikes" if rule.threshold is not None else "potential")
        for state in states:
            mark(by_step(state), "potential" if state is states[-1] else "state")
        if isinstance(potential := getattr(part, library.potential, None), torch.Tensor):
            mark(potential[None], "potential")
        if current.shape[0] > 1:
            mark(getattr(part, "v_seq", None), "potential")
        feedback = None
        if recurrent := getattr(part, library.recurrent, None):
            last = by_step(spikes)[-2 if current.shape[0] > 1 else -1]
            feedback = recorder.view(recurrent(last).reshape(last.shape)[None])
        calls.append(Call(current, feedback, counted, noise[:, :KEPT_SAMPLES]))
        return result


def _listed_anew(state: Any) -> Any:
    return list(state) if isinstance(state, list) else state


def _storage(x: Any) -> object:
    return x.untyped_storage() if isinstance(x, torch.Tensor) else None


def _noise(rng: np.random.Generator, rule: Dynamics, shape: tuple[int, ...]) -> np.ndarray:
    """About a threshold a step."""
    level = np.abs(rule.threshold).mean() if rule.fires else 1
    size = level * max(1 - np.mean(rule.alpha), 0.1) / max(np.abs(rule.gain).mean(), 1e-3)
    return (min(size, 1e3) * (0.3 + rng.standard_normal(shape, np.float32))).astype(np.float16)
