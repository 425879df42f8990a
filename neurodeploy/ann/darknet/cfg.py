"""Darknet's .cfg text: sections in brackets, each with `key=value` lines."""

from dataclasses import dataclass, field
from math import isfinite
from pathlib import Path

from neurodeploy.data.text import read_lines
from neurodeploy_sim.core.errors import NeuroDeployError

_ALIASES = {
    "network": "net",
    "conv": "convolutional",
    "max": "maxpool",
    "avg": "avgpool",
    "soft": "softmax",
}


@dataclass(frozen=True)
class Section:
    kind: str
    options: dict[str, str] = field(default_factory=dict)

    def numbers(self, key: str, default: str | None = None) -> list[float]:
        text = self.options.get(key, default)
        if text is None:
            raise ValueError(f"it needs '{key}'")
        try:
            found = [float(part) for part in text.rstrip(",").split(",")]
        except ValueError:
            found = []
        if not found or not all(map(isfinite, found)):
            raise ValueError(f"'{key}' must be numbers, not '{text}'")
        return found

    def integers(self, key: str, default: str | None = None) -> list[int]:
        return [int(number) for number in self.numbers(key, default)]

    def integer(self, key: str, default: int | None = None, least: int = 1) -> int:
        found = self.integers(key, None if default is None else str(default))[0]
        if found < least:
            raise ValueError(f"'{key}' must be at least {least}, not {found}")
        return found

    def flag(self, key: str) -> bool:
        return self.integers(key, "0")[0] != 0


def read_cfg(path: Path) -> list[Section]:
    if not path.is_file():
        raise NeuroDeployError(f"There is no model file {path}.")
    sections: list[Section] = []
    for written in read_lines(path):
        line = "".join(written.partition("#")[0].split())
        if not line or line.startswith(";"):
            continue
        if line.startswith("[") and line.endswith("]"):
            kind = line[1:-1].lower()
            sections.append(Section(_ALIASES.get(kind, kind)))
        elif sections and "=" in line:
            key, _, value = line.partition("=")
            sections[-1].options.setdefault(key, value)  # Darknet takes the first of a repeat.
        else:
            raise NeuroDeployError(
                f"{path} is not a Darknet .cfg file: {written[:60]!r} is no [section], and no "
                "key=value within one."
            )
    if len(sections) < 2 or sections[0].kind != "net":
        raise NeuroDeployError(f"{path} must start with a [net] section, and then list layers.")
    return sections
