"""The ways to advance one quantile's chain, and the choice between them."""

import math
from collections.abc import Callable
from typing import Protocol

import numpy as np
from numpy.random import Generator

from onlinebayes.engines.quantile.approximation import Approximation
from onlinebayes.engines.quantile.hamiltonian.reduced_loss import reduce_loss
from onlinebayes.engines.quantile.hamiltonian.surrogate import surrogate_of
from onlinebayes.engines.quantile.hamiltonian.sweep import run_hamiltonian
from onlinebayes.engines.quantile.schedule import (
    Effort,
    has_far_rows,
    heavy_tails,
    plan,
    slice_seconds,
    slice_widths,
    suits_hamiltonian,
)
from onlinebayes.engines.quantile.slicing.far_rows import FarRows
from onlinebayes.engines.quantile.slicing.lines import lines_of
from onlinebayes.engines.quantile.slicing.sweep import run_slices
from onlinebayes.engines.quantile.target import QuantileTarget
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.components import Needs
from onlinebayes.numerics.jit import entry_point
from onlinebayes.numerics.variance_moves import SLICE_WIDTH

_FIRST_AHEAD = 4  # sweeps made before a test; they double while no test fails


class Moves(Protocol):
    least_moving: float  # share of sweeps: chains that move less often in warm-up turn cautious

    def prepare(self, effort: int) -> float:
        """Returns about how many seconds a sweep takes."""

    def run(self, rng: Generator, position: Floats, out: Floats) -> None:
        """Advance `position` by one sweep for each row of `out`, and record it there."""


def moves_for(target: QuantileTarget, approximation: Approximation) -> Moves:
    if suits_hamiltonian(target, approximation):
        return HamiltonianMoves(target, approximation)
    if has_far_rows(target, approximation):
        return NearSliceMoves(target, approximation)
    return SliceMoves(target, approximation)


class HamiltonianMoves:
    """With some Gibbs steps. `radius` overrides that of the `ReducedLoss`."""

    least_moving = 0.3

    def __init__(
        self, target: QuantileTarget, approximation: Approximation, radius: float | None = None
    ) -> None:
        self._target, self._approximation = target, approximation
        self._reduced = reduce_loss(target, approximation, radius)
        self._surrogate = surrogate_of(target, approximation)
        self._tails = heavy_tails(approximation, self._reduced, self._surrogate)
        self._needs = Needs.of(target.prior.components)
        self._run: Callable[..., None] | None = None

    def prepare(self, effort: int) -> float:
        if effort == Effort.CAUTIOUS:
            self._reduced = reduce_loss(self._target, self._approximation, math.inf)
        self.schedule, seconds = plan(self._approximation, self._reduced, self._tails, effort)
        return seconds

    def run(self, rng: Generator, position: Floats, out: Floats) -> None:
        fixed = self._reduced, self._surrogate, self._target.prior, self.schedule
        arguments = rng, *fixed, position, out, *self._needs
        self._run = self._run or entry_point(run_hamiltonian, *arguments)
        self._run(*arguments)


class SliceMoves:
    """Steps along lines."""

    least_moving = 0.0

    def __init__(self, target: QuantileTarget, approximation: Approximation) -> None:
        self._target = target
        self._size = len(approximation.mean)
        self._parameters = approximation.parameters
        self._lines, self._coordinates = lines_of(target, approximation)
        self._needs = Needs.of(target.prior.components)
        self._run: Callable[..., None] | None = None

    def prepare(self, effort: int) -> float:
        self._widths = slice_widths(
            self._lines, self._target.prior.components.spans, self._parameters
        )
        if effort == Effort.WARMING:
            self._widths[:] = SLICE_WIDTH
        return slice_seconds(self._lines)

    def run(self, rng: Generator, position: Floats, out: Floats) -> None:
        _, rotated, axes, inverse = coordinates = self._coordinates
        residuals = coordinates.residuals(self._target, position[: self._size], self._lines.unit)
        moving = position.copy()
        moving[rotated] = inverse @ position[rotated]
        lines = self._lines
        n_directions, n_fixed = lines.fixed.shape
        travelled = np.zeros((len(out), n_directions))
        fixed = lines, self._target.prior, self._widths
        changing = residuals, moving, -(lines.stiffness @ position[:n_fixed]), travelled, out
        any_nests = bool(len(lines.nests)) or None
        arguments = rng, *fixed, *changing, *self._needs, any_nests
        self._run = self._run or entry_point(run_slices, *arguments)
        self._run(*arguments)
        out[:, :n_fixed] += travelled @ lines.fixed
        out[:, rotated] = out[:, rotated] @ axes.T
        position[:] = out[-1]


class NearSliceMoves:
    """Steps along lines that read only the near rows. `reach` overrides that of the `FarRows`.

    A sweep is reversible, so a Metropolis test on the loss that it left out makes it exact. That
    test nearly always passes, so many sweeps are made ahead and tested by one matrix product.
    """

    least_moving = 0.9

    def __init__(
        self, target: QuantileTarget, approximation: Approximation, reach: float | None = None
    ) -> None:
        self._whole = target, approximation
        self._far_rows: FarRows | None = FarRows(target, approximation, reach)
        self._moves = SliceMoves(*self._far_rows.reduced())

    def prepare(self, effort: int) -> float:
        if effort == Effort.CAUTIOUS and self._far_rows:
            self._far_rows = None
            self._moves = SliceMoves(*self._whole)
        return self._moves.prepare(effort)

    def run(self, rng: Generator, position: Floats, out: Floats) -> None:
        if self._far_rows is None:
            return self._moves.run(rng, position, out)
        ahead = len(out)
        while len(out):
            made = out[:ahead]
            self._moves.run(rng, position.copy(), made)
            path = np.vstack([position, made])
            left_out = self._far_rows.left_out(path[:, :-1]) / path[:, -1]
            failures = np.flatnonzero(np.diff(left_out) > rng.standard_exponential(len(made)))
            if len(failures):
                made = made[: failures[0] + 1]
                made[-1] = path[failures[0]]
            position[:] = made[-1]
            out = out[len(made) :]
            ahead = _FIRST_AHEAD if len(failures) else 2 * ahead
