"""How a Gaussian fit's means answer small pulls, whichever solver found it.

Its *coordinates* are gamma, and then the effects that have no stored columns. Several pulls are
taken at once, one to a line.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.numerics.arrays import Floats, Ints


class Moves(NamedTuple):
    """Of the means: in the noise that all coordinates share, and in the effects' own noise."""

    shared: Floats
    own: Floats

    def combined(self, weights: Floats, lines: slice) -> "Moves":
        return Moves(weights @ self.shared[lines], weights @ self.own[lines])


class Linearised(NamedTuple):
    """Coordinates are their `mean`, plus `gains` times a shared noise, plus the effects' own.

    `own` multiplies lines by the covariance of that. Each of the `entries` has an effect for every
    row, and its loading.
    """

    basis: Basis
    rows: Floats
    mean: Floats
    gains: Floats
    own: Callable[[Floats], Floats]
    entries: list[tuple[Ints, Floats]]

    def pulls(self, slopes: Floats) -> Floats:
        """On the coordinates, from these on the rows' log means."""
        size = self.basis.size
        found = np.zeros((len(slopes), len(self.mean)))
        found[:, :size] = self.basis.layout.sums(self.rows, slopes) @ self.basis.transform
        for effects, loadings in self.entries:
            found[:, size:] += summed(effects, slopes * loadings, len(self.mean) - size)
        return found

    def moves(self, pulls: Floats) -> Moves:
        return Moves(pulls @ self.gains, self.own(pulls[:, self.basis.size :]))

    def coordinates(self, moves: Moves) -> Floats:
        found = moves.shared @ self.gains.T
        found[:, self.basis.size :] += moves.own
        return found

    def at_rows(self, coordinates: Floats) -> Floats:
        size = self.basis.size
        stored = self.basis.transform @ coordinates[:, :size].T
        found = self.basis.layout.multiply(self.rows, stored).T.copy()
        for effects, loadings in self.entries:
            found += coordinates[:, size:].take(effects, axis=1) * loadings
        return found


def summed(codes: Ints, values: Floats, count: int) -> Floats:
    """Along the last axis, for each of `count` codes."""
    sums = [np.bincount(codes, line, count) for line in values.reshape(-1, len(codes))]
    return np.reshape(sums, (*values.shape[:-1], count))
