"""Sorts the calls of a module's neurons into layers and steps."""

from dataclasses import dataclass

import numpy as np

from .recording import Emission
from .running import INPUT, Call, Misfit, Trial


@dataclass(frozen=True, eq=False)
class Population:
    """The calls that make one layer. A module that is used twice in a step makes two."""

    name: str
    module: str
    calls: list[Call]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.calls[0].current.shape[2:]

    def train(self, field: str) -> np.ndarray:
        """Its calls' "spikes" or "noise", by step and sample."""
        return np.concatenate([getattr(each, field) for each in self.calls])


class Populations:
    """`by_name` is in the order in which they run."""

    def __init__(self, trial: Trial) -> None:
        lengths = {
            name: sum(each.current.shape[0] for each in calls)
            for name, calls in trial.calls.items()
        }
        if not lengths:
            raise Misfit("it calls none of its neurons")
        self.steps = trial.calling.steps or min(lengths.values())
        self._users: dict[str, list[Population]] = {}
        for module, calls in trial.calls.items():
            uses, left = divmod(lengths[module], self.steps)
            if left or len(calls) % uses:
                raise Misfit(f"'{module}' runs for {lengths[module]} steps, not {self.steps}")
            name = {"": "neurons", INPUT: f"{INPUT}#1"}.get(module, module)
            self._users[module] = [
                Population(f"{name}#{use + 1}" if use else name, module, calls[use::uses])
                for use in range(uses)
            ]
        self.by_name = {x.name: x for users in self._users.values() for x in users}
        for each in self.by_name.values():
            if len({call.current.shape for call in each.calls}) > 1:
                raise Misfit(f"the input of '{each.module}' changes its shape from step to step")

    def locate(self, emission: Emission) -> tuple[Population, int]:
        """Whose call it was, and that call's last step."""
        users = self._users[emission.sender]
        number, use = divmod(emission.call, len(users))
        return users[use], (number + 1) * users[use].calls[0].current.shape[0] - 1
