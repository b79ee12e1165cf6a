"""Pilot fits of one response, each of which leaves some rows out."""

import math
from typing import NamedTuple

import numpy as np

from onlinebayes.engines.screening.least_squares import Columns, LeastSquares, Sums
from onlinebayes.engines.screening.noise import (
    FEWEST_FOR_SPREAD,
    CountNoise,
    Noise,
    NormalNoise,
    log_ratios,
)
from onlinebayes.numerics.arrays import Floats

_EXACT_FIT = 1e-13  # of a sum of squares: a smaller residual sum is only its rounding
_COUNT_STEPS = 3  # of reweighting: the first is plain least squares on the log counts


class Summed(NamedTuple):
    """Of all rows but the last `n_unsummed` at hand. Responses are less offsets and `origin`."""

    matrix: Floats
    origin: float
    n_unsummed: int = 0


class Equation(NamedTuple):
    """One response, in `slot`, of the rows at hand.

    `known` is the part of each linear predictor that is not fitted, and `doubt` its variance.
    """

    columns: Columns
    slot: int
    rows: Floats
    known: Floats
    doubt: Floats
    summed: Summed | None = None

    @property
    def y(self) -> Floats:
        return self.rows[:, self.slot]


class Pilot(NamedTuple):
    """A fit about `origin`, and the noise around it."""

    fit: LeastSquares
    origin: float
    noise: Noise

    def bounds(self, rows: Floats, score: float) -> tuple[Floats, Floats]:
        """Of the responses with at most this score. Only offsets may have been `known`."""
        return self.noise.bounds(self.fitted(rows), score)

    def fitted(self, rows: Floats) -> Floats:
        layout = self.fit.columns.layout
        found = self.fit.fitted(rows)
        found += self.origin + layout.offset(rows) if layout.offsets else self.origin
        return found


class Trial(NamedTuple):
    """A pilot at the rows at hand. A row's variance is `variance` over its weight."""

    pilot: Pilot
    fitted: Floats
    responses: Floats
    weights: Floats
    variance: float


class RealTrials:
    """Sums are taken once, and rows are left out by subtraction."""

    def __init__(self, equation: Equation) -> None:
        self.equation = equation
        columns, _, rows, known, _, summed = equation
        self._origin = float(equation.y[0] - known[0]) if summed is None else summed.origin
        self._weights = np.broadcast_to(1.0, len(rows))
        if summed is None:
            self._sums = self._sums_of(slice(None), 1.0)
            return
        kept = [*range(columns.layout.size), -1]
        matrix = summed.matrix[kept][:, kept]
        self._sums = Sums(matrix, np.zeros((0, len(kept))), round(matrix[0, 0]))
        if summed.n_unsummed:
            self._sums = self._sums.plus(self._sums_of(slice(-summed.n_unsummed, None), 1.0))

    def without(self, places: list[int]) -> Trial | None:
        """None if the other rows show no spread."""
        equation = self.equation
        sums = self._sums.plus(self._sums_of(places, -1.0)) if places else self._sums
        fit = LeastSquares(equation.columns, sums)
        is_exact = fit.residual_sum <= _EXACT_FIT * self._sums.matrix[-1, -1]
        if fit.freedom < FEWEST_FOR_SPREAD or is_exact:
            return None
        variance = fit.residual_sum / fit.freedom
        pilot = Pilot(fit, self._origin, NormalNoise(math.sqrt(variance)))
        return Trial(pilot, pilot.fitted(equation.rows), equation.y, self._weights, variance)

    def _sums_of(self, places: slice | list[int], sign: float) -> Sums:
        rows = self.equation.rows[places]
        responses = self.equation.y[places] - self.equation.known[places] - self._origin
        return Sums.of(self.equation.columns, rows, responses, sign * self._weights[places])


class CountTrials:
    """Reweighted least squares on log ratios, which one huge count cannot pull far."""

    def __init__(self, equation: Equation, falls: bool) -> None:
        self.equation = equation
        self._falls = falls

    def without(self, places: list[int]) -> Trial | None:
        """None if there are too few other rows."""
        columns, _, rows, known, doubt, _ = self.equation
        y = self.equation.y
        is_kept = np.ones(len(y))
        is_kept[places] = 0
        noise = CountNoise(1.0, self._falls)
        fitted = np.log(y + 0.5)
        for step in range(_COUNT_STEPS):
            responses = fitted + log_ratios(y, fitted)
            weights = 1 / ((noise.log_variances(fitted) if step else 1) + doubt)
            sums = Sums.of(columns, rows, responses - known, is_kept * weights)
            fit = LeastSquares(columns, sums)
            if fit.freedom < FEWEST_FOR_SPREAD:
                return None
            fitted = fit.fitted(rows) + known
            noise = CountNoise.learned(y, fitted, np.where(is_kept, doubt, np.inf), self._falls)
        return Trial(Pilot(fit, 0.0, noise), fitted, responses, weights, 1.0)
