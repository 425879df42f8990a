"""Spiking modules as their users write them, and loops that run them without our code."""

import warnings

import numpy as np
import snntorch as snn
import torch
import torch.nn.functional as F
from torch import nn

with warnings.catch_warnings(action="ignore"):
    import sinabs.activation as sa
    import sinabs.layers as sl
    from spikingjelly.activation_based import functional, layer, neuron

STEPS, FLAT, IMAGE = 12, (10,), (2, 9, 8)


class Written(nn.Module):
    """Its forward method is `function`, on the layers given."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


def stepped(module, x):
    """The mean of a module that takes one step a call."""
    results = [module(x[:, step]) for step in range(x.shape[1])]
    return torch.stack([r[0] if isinstance(r, tuple) else r for r in results]).mean(0)


def leaky(beta=0.8, **options):
    return snn.Leaky(beta, init_hidden=True, **options)


def mlp(first, last=None):
    return nn.Sequential(nn.Linear(10, 16), first, nn.Linear(16, 5), last or leaky(output=True))


class Explicit(nn.Module):
    """The caller holds the state."""

    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(10, 16), nn.Linear(16, 5)
        self.first, self.last = snn.Synaptic(0.6, 0.8), snn.Leaky(0.7)

    def forward(self, x, mem2, syn1, mem1):
        spikes, syn1, mem1 = self.first(self.a(x), syn1, mem1)
        spikes, mem2 = self.last(self.b(spikes), mem2)
        return spikes, mem2, syn1, mem1


class OptionalState(Explicit):
    def forward(self, x, state=None):
        state = state or (self.last.reset_mem(), *self.first.reset_mem())
        spikes, *state = super().forward(x, *state)
        return spikes, state


def run_explicit(module, x):
    state, total = [module.last.reset_mem(), *module.first.reset_mem()], 0
    for step in range(x.shape[1]):
        spikes, *state = Explicit.forward(module, x[:, step], *state)
        total = total + spikes
    return total / x.shape[1]


def in_attributes(self, x):
    spikes, self.mem1 = self.first(self.a(x), self.mem1)
    spikes, self.mem2 = self.last(self.b(spikes), self.mem2)
    return spikes


def looping(frames, finish, **options):
    """A loop over `frames(x)`. The recurrence is written by hand, and one neuron serves twice."""

    def forward(self, x):
        mem1, mem2, mem3 = (each.reset_mem() for each in (self.lif, self.lif, self.last))
        spikes, potentials, hidden = [], [], None
        for frame in frames(x):
            before = torch.zeros(len(frame), 16) if hidden is None else hidden
            hidden, mem1 = self.lif(self.a(frame) + self.back(before), mem1)
            second, mem2 = self.lif(self.b(hidden), mem2)
            out, mem3 = self.last(self.c(second + hidden), mem3)
            spikes.append(out)
            potentials.append(mem3)
        return finish(spikes, potentials)

    linears = {"a": (10, 16), "back": (16, 16), "b": (16, 16), "c": (16, 5)}
    parts = {name: nn.Linear(*sizes) for name, sizes in linears.items()}
    return Written(forward, lif=snn.Leaky(0.8), last=snn.Leaky(0.9, **options), **parts)


def by_time(x):
    return x.unbind(1)


def convolutions(self, x):
    first = self.lif1(self.norm(F.max_pool2d(self.a(x), 3, 2, 1)))
    second = self.lif2(self.b(first) + first)
    third = self.lif3(F.avg_pool2d(self.c(F.max_pool2d(second, 2, 1)), 2))
    return self.lif4(self.drop(self.d(third.flatten(1))))


def branches(self, x):
    first = self.lif1(torch.cat([self.a(x / 2), self.b(x)], 1))
    second = self.lif2(F.max_pool2d(self.c(first), 2))
    return self.e(self.d(second.mean((2, 3))))


def sew(self, x):
    first = self.stem(x.transpose(0, 1))
    summed = self.block(first) + first
    return self.head(summed).mean(0)


def static(self, x):
    return self.rest(self.conv(x).unsqueeze(0).repeat(STEPS, 1, 1, 1, 1)).sum(0)


def multi_step(module):
    functional.set_step_mode(module, "m")
    return module


def squeezed(**size):
    return nn.Sequential(
        *(nn.Conv2d(2, 4, 3), sl.IAFSqueeze(min_v_mem=-1.0, **size), sl.SumPool2d(2)),
        *(nn.MaxPool2d(2, 1), nn.Flatten(), nn.Linear(16, 5), sl.LIFSqueeze(tau_mem=2.0, **size)),
    )


def sinabs_mlp(first, last=None):
    return mlp(first, last or sl.IAF()), lambda m, x: m(x).mean(1), FLAT


def snntorch_mlp(first, last=None):
    return mlp(first, last), stepped, FLAT


def whole(module, x):
    return module(x)


def varied(low, high, *shape):
    return low + (high - low) * torch.rand(*shape)


MODULES = {
    "explicit state": lambda: (Explicit(), run_explicit, FLAT),
    "optional state": lambda: (OptionalState(), run_explicit, FLAT),
    "attributes": lambda: (
        Written(
            in_attributes,
            **{"a": nn.Linear(10, 16), "first": snn.Leaky(0.8), "mem1": torch.zeros(0)},
            **{"b": nn.Linear(16, 5), "last": snn.Leaky(0.8), "mem2": torch.zeros(0)},
        ),
        stepped,
        FLAT,
    ),
    "own betas": lambda: snntorch_mlp(
        leaky(varied(0.3, 1.2, 16), threshold=varied(0.5, 2, 16), learn_beta=True)
    ),
    "graded spikes": lambda: snntorch_mlp(leaky(graded_spikes_factor=1.5)),
    "lapicque": lambda: snntorch_mlp(snn.Lapicque(0.6, init_hidden=True, threshold=0.5)),
    "one to one": lambda: snntorch_mlp(
        snn.RLeaky(0.8, V=varied(-1, 1, 16), all_to_all=False, init_hidden=True)
    ),
    "time first": lambda: (
        looping(list, lambda s, m: (torch.stack(s), torch.stack(m))),
        lambda m, x: m(x.transpose(0, 1))[0].mean(0),
        FLAT,
    ),
    "time last": lambda: (
        looping(lambda x: x.unbind(-1), lambda s, m: torch.stack(s, -1)),
        lambda m, x: m(x.movedim(1, -1)).mean(-1),
        FLAT,
    ),
    "running sum": lambda: (
        looping(by_time, lambda s, m: sum(s)),
        lambda m, x: m(x) / x.shape[1],
        FLAT,
    ),
    "running mean": lambda: (
        looping(by_time, lambda s, m: sum(x / len(s) for x in s)),
        whole,
        FLAT,
    ),
    "list": lambda: (
        looping(by_time, lambda s, m: s),
        lambda m, x: torch.stack(m(x)).mean(0),
        FLAT,
    ),
    "softmax": lambda: (
        looping(by_time, lambda s, m: torch.stack(m, 1).mean(1).softmax(1), reset_mechanism="none"),
        whole,
        FLAT,
    ),
    "last potential": lambda: (looping(by_time, lambda s, m: m[-1], threshold=1e9), whole, FLAT),
    "convolutions": lambda: (
        Written(
            convolutions,
            **{"a": nn.Conv2d(2, 6, 3, padding="same"), "norm": nn.BatchNorm2d(6)},
            **{"b": nn.Conv2d(6, 6, 3, padding=1), "c": nn.Conv2d(6, 4, 3, padding=1)},
            **{"d": nn.Linear(8, 5), "drop": nn.Dropout(), "lif4": leaky(output=True)},
            **{f"lif{n}": leaky() for n in (1, 2, 3)},
        ),
        stepped,
        IMAGE,
    ),
    "branches": lambda: (
        Written(
            branches,
            **{"a": nn.Conv2d(2, 3, 1), "b": nn.Conv2d(2, 2, 3, padding=1), "lif1": leaky()},
            **{"c": nn.Conv2d(5, 4, 3), "d": nn.Linear(4, 7), "e": nn.Linear(7, 5)},
            lif2=snn.RLeaky(0.7, conv2d_channels=4, kernel_size=3, init_hidden=True),
        ),
        stepped,
        IMAGE,
    ),
    "1-d": lambda: (
        nn.Sequential(
            *(nn.Conv1d(3, 6, 3), nn.MaxPool1d(2), leaky(varied(0.5, 0.9, 6, 4)), nn.Flatten()),
            *(nn.Linear(24, 5), nn.BatchNorm1d(5), leaky()),
        ),
        stepped,
        (3, 11),
    ),
    "jelly single step": lambda: (
        mlp(neuron.LIFNode(v_reset=-0.2, v_threshold=0.4), neuron.IFNode(v_reset=None)),
        stepped,
        FLAT,
    ),
    "jelly multi-step": lambda: (
        multi_step(
            mlp(
                neuron.ParametricLIFNode(3.0, False, v_reset=None),
                neuron.LIFNode(v_threshold=0.3),
            )
        ),
        lambda m, x: m(x.transpose(0, 1)).mean(0),
        FLAT,
    ),
    "jelly residual": lambda: (
        multi_step(
            Written(
                sew,
                stem=nn.Sequential(layer.Conv2d(2, 4, 3), layer.BatchNorm2d(4), neuron.IFNode()),
                block=nn.Sequential(layer.Conv2d(4, 4, 3, padding=1), neuron.IFNode()),
                head=nn.Sequential(
                    *(layer.MaxPool2d(2), neuron.IFNode(), layer.Flatten(), layer.Dropout()),
                    *(layer.Linear(36, 10), neuron.LIFNode(v_threshold=0.3), layer.VotingLayer(2)),
                ),
            )
        ),
        whole,
        IMAGE,
    ),
    "sinabs": lambda: sinabs_mlp(sl.IAF(tau_syn=2.0), sl.LIF(varied(2, 5, 5))),
    "sinabs single spike": lambda: sinabs_mlp(
        sl.LIF(4.0, norm_input=False, spike_fn=sa.SingleSpike, min_v_mem=-0.5),
        sl.IAF(spike_fn=sa.MaxSpike(2), reset_fn=sa.MembraneReset()),
    ),
    "sinabs recurrent": lambda: sinabs_mlp(
        sl.LIFRecurrent(2.0, nn.Linear(16, 16, bias=False), spike_threshold=0.7), sl.ExpLeak(3.0)
    ),
    "sinabs squeezed": lambda: (
        squeezed(num_timesteps=STEPS),
        lambda m, x: m(x.flatten(0, 1)).unflatten(0, x.shape[:2]).mean(1),
        IMAGE,
    ),
    "sinabs fixed batch": lambda: (
        nn.Sequential(sl.FlattenTime(), squeezed(batch_size=8), sl.UnflattenTime(8)),
        lambda m, x: m(x).mean(1),
        IMAGE,
    ),
}


def snntorch_neuron(kind, reset, delay):
    leaks = (0.5, 0.8) if "Synaptic" in kind else (0.8,)
    options = {"linear_features": 16} if kind.startswith("R") else {}
    options |= {"reset_mechanism": reset, "reset_delay": delay, "init_hidden": True}
    return snntorch_mlp(getattr(snn, kind)(*leaks, threshold=0.6, **options))


def made(make, *arguments):
    """The module in training mode, with weights that make it fire; its loop; and a step's shape."""
    torch.manual_seed(0)
    module, run, shape = make(*arguments)
    with torch.no_grad():
        for part in module.modules():
            if isinstance(part, nn.Linear | nn.Conv1d | nn.Conv2d):
                part.weight.mul_(2).add_(0.02)
            elif isinstance(part, nn.BatchNorm1d | nn.BatchNorm2d):
                part.weight.uniform_(0.5, 2)[1].neg_()
                part.bias.uniform_(0, 0.5)
                part.running_mean.uniform_(-0.2, 0.2)
    return module, run, shape


def spikes(shape, samples=8, seed=0, steps=STEPS):
    rng = np.random.default_rng(seed)
    rates = 0.8 * rng.random((samples, 1, *shape))
    return (rng.random((samples, steps, *shape)) < rates).astype(np.float32)


def own_result(module, run, x):
    """It leaves the module in a used state."""
    with torch.no_grad():
        return run(module.eval(), torch.from_numpy(x)).numpy()
