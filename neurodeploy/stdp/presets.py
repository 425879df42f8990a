"""What a network is made of, and the ready-made ones. docs/stdp.md gives each number's origin."""

from dataclasses import dataclass, field
from math import inf
from typing import Any, Literal, get_args

from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.window import Window

Filters = Literal["gabor", "dog"]
Code = Literal["latency", "poisson"]
Features = Literal["potentials", "spikes"]

MAX_SIZE, MAX_STEPS = 256, 255


def require_choice(name: str, value: object, choices: Any) -> None:
    if value not in get_args(choices):
        raise NeuroDeployError(f"{name} must be {' or '.join(get_args(choices))}, not {value!r}.")


def _require_whole(part: object, name: str, low: int, high: float = inf) -> None:
    value = getattr(part, name)
    if not isinstance(value, int) or not low <= value <= high:
        span = f"from {low} to {high}" if high < inf else f"of at least {low}"
        raise NeuroDeployError(f"{name} must be a whole number {span}, not {value!r}.")


@dataclass(frozen=True)
class Coding:
    """From an image to spikes.

    The image is made grey, `size` pixels square, and stretched to run from 0 to 1. Filter
    responses below `floor` are dropped, and the rest are divided by their mean within `radius`.
    The strongest spike, but at most the share `density` of all.
    """

    size: int = 32
    filters: Filters = "gabor"
    code: Code = "latency"
    steps: int = 15
    floor: float = 0.02
    radius: int = 8
    density: float = 0.2

    def __post_init__(self) -> None:
        require_choice("filters", self.filters, Filters)
        require_choice("code", self.code, Code)
        _require_whole(self, "size", 4, MAX_SIZE)
        _require_whole(self, "steps", 1, MAX_STEPS)
        _require_whole(self, "radius", 1, MAX_SIZE)
        if not (0 < self.floor < 1 and 0 < self.density <= 1):
            raise NeuroDeployError("floor and density must lie between 0 and 1.")


@dataclass(frozen=True)
class Stage:
    """A convolution of fire-once neurons, padded by `kernel // 2`, and the pool after it.

    `threshold` is in units of the greatest weight. `pool` is the window and the stride; 0 takes
    the whole map. In training it sees `presentations` images. Each has at most `winners`, no two
    in one map or within `radius` of each other. The learning rates double every `doubling` images,
    if that is not 0, until `potentiation` reaches 0.15.
    """

    maps: int
    kernel: int
    threshold: float
    pool: int
    winners: int
    radius: int
    presentations: int
    potentiation: float = 0.004
    depression: float = -0.003
    doubling: int = 150

    def __post_init__(self) -> None:
        for name in ("maps", "kernel", "winners"):
            _require_whole(self, name, 1)
        for name in ("pool", "radius", "presentations", "doubling"):
            _require_whole(self, name, 0)
        if not (self.threshold >= 0 and -1 <= self.depression <= 0 < self.potentiation <= 1):
            raise NeuroDeployError(
                "A stage needs a threshold of 0 or more, a potentiation above 0 and at most 1, "
                "and a depression from -1 to 0."
            )

    @property
    def window(self) -> Window:
        margin = self.kernel // 2
        return Window((self.kernel, self.kernel), padding=(margin, margin, margin, margin))


@dataclass(frozen=True)
class Preset:
    """A network to train, and the size of the forest that reads its features."""

    stages: tuple[Stage, ...]
    coding: Coding = field(default_factory=Coding)
    forest_trees: int = 100
    forest_depth: int | None = None

    def __post_init__(self) -> None:
        if not self.stages or any(stage.threshold == inf for stage in self.stages[:-1]):
            raise NeuroDeployError("A preset needs stages, and only the last may never fire.")
        side = self.coding.size
        for number, stage in enumerate(self.stages, 1):
            side, _ = stage.window.output_size(side, side)
            side //= stage.pool or side
            if not side:
                raise NeuroDeployError(
                    f"Images of {self.coding.size} pixels leave nothing for pool C{number}. "
                    "Choose a larger size."
                )


_S1 = Stage(30, 5, threshold=15, pool=2, winners=5, radius=3, presentations=2500)
PRESETS = {
    "paper": Preset(
        (
            _S1,
            Stage(250, 3, threshold=10, pool=3, winners=8, radius=2, presentations=5000),
            Stage(200, 5, inf, pool=0, winners=1, radius=0, presentations=10_000, doubling=50),
        ),
        forest_depth=8,
    ),
    "shallow": Preset(
        (_S1, Stage(150, 7, threshold=40, pool=4, winners=8, radius=1, presentations=3000)),
        forest_trees=200,
    ),
}


def preset_named(preset: str | Preset) -> Preset:
    if isinstance(preset, Preset):
        return preset
    if preset not in PRESETS:
        raise NeuroDeployError(f"There is no preset {preset!r}. Choose from: {', '.join(PRESETS)}.")
    return PRESETS[preset]
