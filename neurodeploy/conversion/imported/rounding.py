"""One connection's weights as 8-bit mantissas, with errors that cancel on the inputs they meet.

Each weight's error is handed on to those not yet rounded, as far as their inputs can stand in for
its own. This is the method of GPTQ (Frantar et al. 2023). The bias goes first, as it is coarsest.
"""

from dataclasses import replace
from itertools import combinations

import numpy as np

from neurodeploy_sim.core.synapses import Connection

GREATEST_MANTISSA = 127
DAMPING = 0.003


class Rounder:
    """`unit` is the value of an input of 1 in the integer network. Gains go by output channel.

    A connection's weights share at most `pieces` exponents, from `least` to `greatest`.
    """

    def __init__(
        self,
        connection: Connection,
        bias: np.ndarray,
        moments: list[np.ndarray],
        windows: int,
        unit: float,
        exponents: range,
        pieces: int,
    ) -> None:
        self.connection, self.allowed, self.pieces = connection, exponents, pieces
        weight = connection.weights.weight.astype(np.float64) * unit
        self.values = np.c_[bias, weight.reshape(len(weight), -1)]
        units = np.r_[1, np.full(weight[0].size, unit)]
        self.blocks: list[tuple[np.ndarray, np.ndarray]] = []
        self.costs = np.empty((connection.weights.groups, len(units)))
        start = 0
        for sums in moments:
            columns = start + np.arange(sums.shape[1])
            self._add_block(columns, sums / windows / np.outer(*[units[columns]] * 2), windows)
            start += len(columns)

    def _add_block(self, columns: np.ndarray, moments: np.ndarray, windows: int) -> None:
        power = moments.diagonal(axis1=1, axis2=2)
        order = np.argsort(np.where(columns == 0, -np.inf, -power.mean(axis=0)), kind="stable")
        # Few windows call for more damping, and an input that was silent may not stay so.
        typical = power[:, columns > 0].mean() or 1
        damping = power * (DAMPING + 0.1 * len(columns) / windows) + 1e-3 * typical
        size = np.sqrt(power + damping)[:, order]
        damped = (moments + damping[..., None] * np.eye(len(columns)))[:, order][..., order]
        inverse = np.linalg.inv(damped / size[..., None] / size[:, None])
        upper = np.linalg.cholesky(inverse, upper=True) / size[:, None]
        own = upper.diagonal(axis1=1, axis2=2)
        self.costs[:, columns[order]] = own**-2
        self.blocks.append((columns[order], upper / own[..., None]))

    def exponents(self, gains: np.ndarray) -> np.ndarray:
        """The greatest weight's, and lower ones if each of them halves the squared error."""
        weights = np.abs(self.values[:, 1:] * gains[:, None])
        needed = np.ceil(np.log2(weights[weights > 0] / (GREATEST_MANTISSA + 0.49)))
        found, counts = np.unique(
            needed.clip(self.allowed[0], self.allowed[-1]), return_counts=True
        )
        if not len(found):
            return np.zeros(1)
        choices = [
            np.r_[lower, found[-1]]
            for count in range(self.pieces)
            for lower in combinations(found[:-1], count)
        ]
        return min(
            choices, key=lambda e: counts @ 4.0 ** e[np.searchsorted(e, found)] * 2 ** len(e)
        )

    def errors(self, gains: np.ndarray) -> np.ndarray:
        """About the mean squared error that these gains leave in each channel's potential."""
        scaled = self.values * gains[:, None]
        rounded = np.c_[np.rint(scaled[:, 0]), _nearest(scaled[:, 1:], self.exponents(gains))]
        squares = np.square(scaled - rounded).reshape(len(self.costs), -1, scaled.shape[1])
        return (squares @ self.costs[..., None]).ravel() / gains**2

    def nearest(self, gains: np.ndarray) -> list[Connection]:
        exponents = self.exponents(gains)
        return self._split(_nearest(self.values[:, 1:] * gains[:, None], exponents), exponents)

    def round(self, gains: np.ndarray, added: np.ndarray) -> tuple[list[Connection], np.ndarray]:
        """A connection for each exponent, and the bias with `added`. A zero stays zero."""
        exponents, scaled = self.exponents(gains), self.values * gains[:, None]
        scaled[:, 0] += added
        grouped = scaled.reshape(len(self.costs), -1, scaled.shape[1])
        for columns, shares in self.blocks:
            errors = np.zeros((len(grouped), len(columns), grouped.shape[1]))
            for at, column in enumerate(columns):
                values = grouped[..., column]
                wanted = values - (shares[:, None, :at, at] @ errors[:, :at])[:, 0]
                rounded = _nearest(wanted, exponents) if column else np.rint(wanted)
                values[...] = rounded * (values != 0)
                errors[:, at] = wanted - values
        return self._split(scaled[:, 1:], exponents), scaled[:, 0]

    def _split(self, rounded: np.ndarray, exponents: np.ndarray) -> list[Connection]:
        """Each weight lies in one piece alone, so a spike causes no more events than before."""
        conv, chosen = self.connection.weights, _exponent_of(rounded, exponents)
        pieces = []
        for exponent in np.unique(chosen[rounded != 0])[::-1].tolist() or [0]:
            mantissas = (rounded * (chosen == exponent) * 2.0**-exponent).astype(np.int8)
            piece = replace(
                conv, weight=mantissas.reshape(conv.weight.shape), exponent=int(exponent)
            )
            pieces.append(replace(self.connection, weights=piece))
        return pieces


def _exponent_of(values: np.ndarray, exponents: np.ndarray) -> np.ndarray:
    return exponents[np.searchsorted((GREATEST_MANTISSA + 0.49) * 2 ** exponents[:-1], abs(values))]


def _nearest(values: np.ndarray, exponents: np.ndarray) -> np.ndarray:
    step = 2 ** _exponent_of(values, exponents)
    return np.rint(values / step).clip(-GREATEST_MANTISSA, GREATEST_MANTISSA) * step
