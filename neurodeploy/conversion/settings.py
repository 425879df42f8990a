"""The choices that a conversion takes, written and checked once. It loads no numerical library."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from fnmatch import fnmatchcase
from math import expm1, inf, isfinite
from numbers import Real
from typing import Any, Literal, get_args

from neurodeploy.tasks import TaskName
from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.formats import DECAY_UNIT, Encoding, Formats, Schedule

Spikes = Literal["auto", "binary", "signed", "graded", "weighted", "one-message", "sigma-delta"]
FRAMED = ("weighted", "one-message", "sigma-delta")
"""The codes in which a neuron sends one number for each sample or frame."""
Reset = Literal["subtract", "zero"]
Method = Literal["tuned", "quick", "channel-percentile", "layer-percentile", "spiking-yolo"]


TOLERANCE, STREAM_TOLERANCE = 0.04, 0.15
MAX_STEPS = 16384
SPARE_STEPS = 64
"""Room for longer runs costs bits of the weights, so by default there is only so much."""


def _make_plain(settings: object) -> None:
    """Settings are stored as JSON, which has no NumPy numbers."""
    for name, value in vars(settings).items():
        if getattr(value, "shape", None) == ():
            object.__setattr__(settings, name, value.item())


@dataclass(frozen=True)
class LIF:
    """A leaky neuron. `tau`, `dt` and `refractory` are times, all in one unit, such as seconds.

    The threshold is 1 in the network's own units. `reset`, if given, replaces the conversion's.
    """

    tau: float
    dt: float
    refractory: float = 0.0
    reset: Reset | None = None

    def __post_init__(self) -> None:
        _make_plain(self)
        if not (self.tau > 0 and 0 < self.dt <= self.tau and 0 <= self.refractory < float("inf")):
            raise NeuroDeployError(
                f"{self} needs 0 < dt <= tau and a refractory time of 0 or more."
            )
        if isfinite(self.tau) and not self.decay:
            raise NeuroDeployError(
                f"tau is {self.tau / self.dt:.0f} steps, but the chip's slowest leak is "
                f"{DECAY_UNIT} steps. Take a longer dt, or no leak."
            )

    @property
    def decay(self) -> int:
        """The chip's 12-bit leak that is nearest to 1 - exp(-dt / tau)."""
        return round(-DECAY_UNIT * expm1(-self.dt / self.tau))

    @property
    def refractory_steps(self) -> int:
        return round(self.refractory / self.dt)


PRESETS = {
    # The least leak that the chip's own LIF can have.
    "loihi": LIF(tau=DECAY_UNIT, dt=1),
    # The neuron of the multi-scale saliency fusion detector, in seconds.
    "saliency-detector": LIF(tau=10e-3, dt=0.01e-3, refractory=1e-3, reset="zero"),
}


def _choose(name: str, value: object, choices: tuple[object, ...]) -> None:
    if not any(value == each and isinstance(value, type(each)) for each in choices):
        raise NeuroDeployError(f"{name} is {value!r}. Choose from {', '.join(map(repr, choices))}.")


def matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


@dataclass(frozen=True)
class Recipe:
    """What a `method` does. `seconds` of one core go into tuning: at 40 million MACs, and at most.

    Small networks take the square root of their MACs, over `haste`, as their number of rounds.
    `spiking_yolo` stands for that paper's neurons, potentials that start at 0 and a flat read-out.
    """

    ranges: str = "least-error"
    centres: bool = True
    seconds: tuple[float, float] = (0.0, 0.0)
    haste: float = 1.0
    spiking_yolo: bool = False


RECIPES = {
    "tuned": Recipe(seconds=(160.0, 450.0), haste=4),
    "quick": Recipe(seconds=(8.0, 25.0), haste=40),
    "channel-percentile": Recipe("channel-percentile", centres=False),
    "layer-percentile": Recipe("layer-percentile", centres=False),
    "spiking-yolo": Recipe("channel-percentile", centres=False, spiking_yolo=True),
}

LAYER_SETTINGS = ("spikes", "tolerance", "weight_bits", "sparsity", "centre")


@dataclass(frozen=True)
class Settings:
    """The keywords of `convert`. docs/conversion.md says when to take which.

    Attributes:
        steps: Time steps, or "auto" for the fewest that reach `agreement` on held-out samples.
        max_steps: The longest run to leave room for; by default twice `steps`, or 64 more.
        spikes: "auto" is binary where a layer is never negative, and signed elsewhere. With
            "weighted" ones each layer takes the steps that it needs, up to `steps`.
        tolerance: The error at the outputs that is accepted to save energy. `FRAMED` codes take
            `TOLERANCE` by default or, for dead bands, `STREAM_TOLERANCE` or as much less as they
            need. Rate codes are as precise as their steps allow.
        schedule: A "phased" layer takes in all its input before it fires.
        reset: What a spike does to the potential: "subtract" the threshold, or go to "zero".
        encoding: How the input enters: as "direct" current, or as "rate" or "poisson" spikes.
        neuron: A `LIF`, or the name of a preset. By default neurons do not leak.
        method: "tuned" takes minutes and "quick" seconds. The others are published baselines.
        weight_bits: None keeps floating point, which no chip runs.
        keep_weights: Whether a quantised model's integer weights stay as they were trained, in the
            layers that can hold them.
        sparsity: The share of weights to remove.
        centre: Whether signed spikes count from the middle of a channel's values: more accurate,
            for more spikes.
        stock: True takes only Lava's stock neurons, so that a chip needs no microcode. By default
            binary max-pools are built of them too, and with False they get a neuron of their own.
        layers: For layers' names, or patterns such as "layer1.*", their own `LAYER_SETTINGS`.
        task: Whether the outputs are class scores or plain numbers, where the model does not show.
        time_axis: The data's axis along which a model of causal convolutions is to stream.
        formats: The chip's number formats. `convert` takes them from its `chip`.
    """

    steps: int = 32
    max_steps: int | None = None
    spikes: Spikes = "auto"
    tolerance: float | None = None
    schedule: Schedule = "streaming"
    reset: Reset = "subtract"
    encoding: Encoding = "direct"
    neuron: LIF | None = None
    method: Method = "tuned"
    weight_bits: int | None = Formats.weight_bits
    keep_weights: bool = True
    sparsity: float = 0.0
    centre: bool = True
    stock: bool | None = None
    layers: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    agreement: float = 0.95
    task: TaskName = "auto"
    seed: int = 0
    time_axis: int | None = None
    formats: Formats = field(default_factory=Formats)

    @classmethod
    def stated(cls, **keywords: Any) -> "Settings":
        """From what a user wrote. With steps="auto", `steps` is the most that may be tried."""
        names = [each.name for each in fields(cls)]
        if unknown := keywords.keys() - names:
            raise NeuroDeployError(
                f"There is no setting '{min(unknown)}'. Choose from {', '.join(names)}."
            )
        if keywords.get("steps") == "auto":
            keywords["steps"] = min(keywords.get("max_steps") or MAX_STEPS, MAX_STEPS)
        if (neuron := keywords.get("neuron")) is not None:
            if not isinstance(neuron, LIF):
                _choose("neuron", neuron, tuple(PRESETS))
                keywords["neuron"] = neuron = PRESETS[neuron]
            keywords |= {"reset": neuron.reset} if neuron.reset else {}
        return cls(**keywords)

    @classmethod
    def stored_in(cls, network: Any) -> "Settings":
        stored = network.metadata.get("conversion", {})
        known: dict[str, Any] = {"steps": network.steps, "formats": network.formats}
        known |= {each.name: stored[each.name] for each in fields(cls) if each.name in stored}
        if neuron := known.get("neuron"):
            # JSON has no infinity, which a neuron without a leak has for its time constant.
            known["neuron"] = LIF(**neuron | {"tau": neuron["tau"] or inf})
        return cls(**known)

    def __post_init__(self) -> None:
        _make_plain(self)
        kinds = {"spikes": Spikes, "schedule": Schedule, "reset": Reset, "encoding": Encoding}
        for name, kind in {**kinds, "method": Method, "task": TaskName}.items():
            _choose(name, getattr(self, name), get_args(kind))
        _choose("weight_bits", self.weight_bits, (*range(2, Formats.weight_bits + 1), None))
        _choose("stock", self.stock, (True, False, None))
        for name in ("centre", "keep_weights"):
            _choose(name, getattr(self, name), (True, False))
        if type(self.steps) is not int or not 1 <= self.steps <= MAX_STEPS:
            raise NeuroDeployError(f'steps is {self.steps!r}. Give 1 to {MAX_STEPS}, or "auto".')
        longest = self.max_steps or self.steps
        if type(longest) is not int or not self.steps <= longest <= 2 * MAX_STEPS:
            raise NeuroDeployError(
                f"max_steps is {self.max_steps!r}. Give a whole number between steps and "
                f"{2 * MAX_STEPS}."
            )
        if not (isinstance(self.agreement, Real) and 0 < self.agreement <= 1):
            raise NeuroDeployError(
                f"agreement is {self.agreement!r}. Give a share above 0 and at most 1."
            )
        if not isinstance(self.sparsity, int | float) or not 0 <= self.sparsity < 1:
            raise NeuroDeployError(f"sparsity is {self.sparsity!r}. Give 0 or more, and below 1.")
        if type(self.seed) is not int or self.seed < 0:
            raise NeuroDeployError(f"seed is {self.seed!r}. Give a whole number of 0 or more.")
        if self.tolerance is not None and not (
            isinstance(self.tolerance, int | float) and 1e-4 <= self.tolerance <= 2
        ):
            raise NeuroDeployError(f"tolerance is {self.tolerance!r}. Give 0.0001 to 2.")
        if self.time_axis is not None and (type(self.time_axis) is not int or not self.time_axis):
            raise NeuroDeployError(
                f"time_axis is {self.time_axis!r}. Give an axis of the data, after the samples'."
            )
        if self.framed:
            self._check_framed()
        if not self.exact and (self.schedule == "phased" or self.spikes in ("signed", "graded")):
            raise NeuroDeployError(
                "A leak, a refractory period or a reset to zero needs binary spikes and the "
                "streaming schedule."
            )
        if self.refractory >= self.steps:
            raise NeuroDeployError(
                f"The refractory period is {self.refractory} steps, so a neuron could fire only "
                f"once in {self.steps}. Give about {40 * self.refractory} steps."
            )
        if self.stock:
            self._check_stock()
        self._check_layers()

    def _check_stock(self) -> None:
        obstacles = {
            f'spikes="{self.spikes}"': self.spikes in ("signed", "graded", "weighted"),
            "a refractory period": self.refractory,
            "floating point": self.weight_bits is None,
        }
        if found := next((name for name, stated in obstacles.items() if stated), None):
            raise NeuroDeployError(
                f"Lava's stock neurons cannot have {found}. Leave it out, or leave out stock. "
                'They send "binary" spikes, or graded ones with spikes="one-message".'
            )

    def _check_framed(self) -> None:
        for name in ("max_steps", "schedule", "reset", "encoding", "neuron"):
            if getattr(self, name) != getattr(Settings, name):
                raise NeuroDeployError(f'{name} is for rate codes, not for spikes="{self.spikes}".')
        if self.weight_bits is None or self.recipe.ranges != "least-error":
            raise NeuroDeployError(
                f'spikes="{self.spikes}" needs integer weights, and the method "tuned" or "quick".'
            )

    def _check_layers(self) -> None:
        if not isinstance(self.layers, Mapping):
            raise NeuroDeployError('layers takes a dict, as in {"conv*": {"spikes": "signed"}}.')
        checked = {}
        for pattern, own in self.layers.items():
            if not isinstance(own, Mapping) or own.keys() - set(LAYER_SETTINGS):
                raise NeuroDeployError(
                    f"layers['{pattern}'] is {own!r}. Give a dict with any of "
                    f"{', '.join(LAYER_SETTINGS)}."
                )
            alone = replace(self, layers={}, **own)
            if (alone.weight_bits is None) != (self.weight_bits is None):
                raise NeuroDeployError("A network is in floating point as a whole, or not at all.")
            if (alone.framed, alone.remembers) != (self.framed, self.remembers):
                raise NeuroDeployError(
                    f"layers['{pattern}'] has spikes={alone.spikes!r}, which does not mix with "
                    f"{self.spikes!r}."
                )
            checked[str(pattern)] = {name: getattr(alone, name) for name in own}
        object.__setattr__(self, "layers", checked)

    def of_layer(self, name: str) -> "Settings":
        """With what `layers` says of this one. Of two patterns that match, the later wins."""
        own: dict[str, Any] = {}
        for pattern, changes in self.layers.items():
            own |= changes if matches(name, pattern) else {}
        return replace(self, layers={}, **own)

    @property
    def framed(self) -> bool:
        return self.spikes in FRAMED

    @property
    def remembers(self) -> bool:
        return self.spikes == "sigma-delta"

    @property
    def aim(self) -> float:
        """A framed network's tolerance."""
        return self.tolerance or (STREAM_TOLERANCE if self.remembers else TOLERANCE)

    @property
    def recipe(self) -> Recipe:
        return RECIPES[self.method]

    @property
    def longest_run(self) -> int:
        return 1 if self.framed else self.max_steps or self.steps + min(self.steps, SPARE_STEPS)

    @property
    def decay(self) -> int:
        return self.neuron.decay if self.neuron else 0

    @property
    def refractory(self) -> int:
        return self.neuron.refractory_steps if self.neuron else 0

    @property
    def exact(self) -> bool:
        """Whether the neurons lose no charge."""
        return self.reset == "subtract" and not self.decay and not self.refractory
