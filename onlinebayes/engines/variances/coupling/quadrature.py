"""What a lone sd's law lacks, with each of its levels integrated by quadrature.

Thousands of skewed levels put that law several sds from the fit, where a series is too rough.
"""

import numpy as np

from onlinebayes.engines.streaming.derivatives import Derivatives
from onlinebayes.engines.variances.coupling.levels import Levels
from onlinebayes.engines.variances.coupling.linearised import Linearised, summed
from onlinebayes.engines.variances.coupling.ratios import Variance
from onlinebayes.engines.variances.coupling.terms import Term
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.grids import Grid

_SCORES = np.arange(-5.0, 5)[:, None]  # of a level's effect, whose lower tail is the long one
_MIDDLE = 5  # the place of the score that is zero
_SHARES = np.array([0.05, 0.5, 0.95])  # of the sd's law, below the three points that are matched

_Derivatives = tuple[Floats, ...]  # a place, and the first two derivatives there


class Quadrature:
    """The *others* are all coordinates but the `term`'s. They move as the fit answers a *pull*."""

    def __init__(self, rows: Derivatives, fit: Linearised, term: Term, levels: Levels) -> None:
        self._rows = rows
        self._fit = fit
        self._term = term
        self._levels = levels
        self._loadings = term.loadings[0]
        self._of_others = (rows.variances - levels.variances).clip(0)

    def lacking(self, sd: Variance, near: Grid) -> Floats:
        """The slope and the missing information for `sd.corrected`, to suit a law `near` this."""
        logs = np.log(near.quantiles(_SHARES))
        steps = logs - sd.fitted
        pull = self._gain(steps[1], np.zeros(len(self._fit.mean)))[1]
        gains = [self._gain(step, pull)[0] for step in steps]
        return np.linalg.lstsq(np.column_stack([*sd.corrections(logs), np.ones(3)]), gains)[0][:2]

    def _gain(self, step: float, pull: Floats) -> tuple[float, Floats]:
        """Of the true log evidence over the sites' own, after this step in the log sd.

        The others take a Newton step from where this `pull` has them, and the better one is given.
        """
        curvatures = self._rows.curvatures
        shift = self._answer(pull)
        offsets = self._fit.at_rows(shift[None])[0]
        of_others = -self._by_level(curvatures * offsets)
        change = self._levels.precision.item() * np.expm1(-2 * step)
        of_prior = -change * self._fit.mean[self._term.places[:, 0]]
        fitted = self._levels.covariances.ravel()
        variances = 1 / (1 / fitted + change)
        means = variances * (of_others + of_prior)
        gain, means, slopes = self._integrated(offsets, means, np.sqrt(variances))
        gain += of_others @ ((variances - fitted) * of_others / 2 + variances * of_prior)

        better = self._pull(slopes - curvatures * self._at_rows(means - fitted * of_others))
        gain += (better - pull) @ self._answer(better - pull) / 2 - pull @ shift / 2
        held = self._pull(-curvatures * self._at_rows(variances * of_prior))
        return gain - held @ self._answer(held) / 2, better

    def _integrated(
        self, offsets: Floats, means: Floats, sds: Floats
    ) -> tuple[float, Floats, Floats]:
        """The *excess* is the rows' log-likelihood less their sites, which give levels these moves.

        Returns the log of its exponential's mean, the levels' true mean moves, and its mean slope
        in each row.
        """
        moves = means + sds * _SCORES
        slopes, derivatives = zip(*(self._excess(offsets, each) for each in moves), strict=True)
        excess = np.cumsum([0 * means, *map(_integral, derivatives, derivatives[1:])], axis=0)
        heights = excess - excess[_MIDDLE] - _SCORES**2 / 2
        totals = np.logaddexp.reduce(heights)
        shares = np.exp(heights - totals)
        slope = sum(
            share[self._term.codes] * own for share, own in zip(shares, slopes, strict=True)
        )

        # From the fit to the middle scores, each row's excess is integrated on its own.
        middle = offsets + self._at_rows(means)
        start, end = ((move, *self._row_excess(move)) for move in (0 * middle, middle))
        gain = totals.sum() + _integral(start, end).sum()
        return float(gain), (shares * moves).sum(axis=0), np.asarray(slope)

    def _excess(self, offsets: Floats, moves: Floats) -> tuple[Floats, _Derivatives]:
        """Its slope in each row, and its derivatives in the levels."""
        slopes, bends = self._row_excess(offsets + self._at_rows(moves))
        return slopes, (moves, self._by_level(slopes), self._by_level(bends * self._loadings))

    def _row_excess(self, moves: Floats) -> tuple[Floats, Floats]:
        rows = self._rows
        slopes, curvatures = rows.sites_at(rows.means + moves, self._of_others)
        return slopes - rows.slopes + rows.curvatures * moves, rows.curvatures - curvatures

    def _pull(self, slopes: Floats) -> Floats:
        found = self._fit.pulls(slopes[None])[0]
        found[self._term.places] = 0.0
        return found

    def _answer(self, pull: Floats) -> Floats:
        found = self._fit.coordinates(self._fit.moves(pull[None]))[0]
        found[self._term.places] = 0.0
        return found

    def _by_level(self, values: Floats) -> Floats:
        return summed(self._term.codes, values * self._loadings, len(self._term.places))

    def _at_rows(self, effects: Floats) -> Floats:
        return effects[self._term.codes] * self._loadings


def _integral(start: _Derivatives, end: _Derivatives) -> Floats:
    """The rise in a function between two places, by Hermite's rule."""
    span = end[0] - start[0]
    return span / 2 * (start[1] + end[1]) + span**2 / 12 * (start[2] - end[2])
