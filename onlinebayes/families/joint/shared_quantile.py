"""The same quantile of one response, for many rows.

Row i's cdf at y is the average over draws s of F_s(y − location[i, s]). At any row's quantile, each
F_s is needed only in one short range, where a polynomial stands in for it. That takes no table, so
the loop over draws vectorises. A row that leaves the ranges is solved as in `marginals`.
"""

import bisect
import functools
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from onlinebayes.families.joint import marginals
from onlinebayes.families.joint.components import Components
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.jit import kernel

PILOT_ROWS = 64  # solved the slow way, to place the ranges
_DEGREE = 7
_NODES = chebyshev.chebpts1(_DEGREE + 3)  # two more terms show what the polynomial leaves out
_TO_CHEBYSHEV = np.linalg.inv(chebyshev.chebvander(_NODES, len(_NODES) - 1))
_TO_POWERS = np.linalg.inv(np.vander(_NODES, increasing=True))
_TOLERANCE = 1e-5  # of the probability, for a draw's worst error; the average has far less
_HALF_WIDTHS = 0.9 ** np.arange(-4, 28)  # of the ranges, in error sds: the widest that fits is used
_LAST_GAP = 0.01  # in log F: a step that allows for curvature then leaves about its cube
_MOST_STEPS = 4


class Polynomials(NamedTuple):
    """F_s(centres[s] + half_width × u) / probability − 1, in powers of u, for |u| <= 1."""

    coefficients: Floats  # (degree + 1, draws), in single precision to halve the work
    centres: Floats
    half_width: float
    bend: float  # of the draws' average at zero: half its second derivative over its first


class SharedQuantile:
    """`pilot` holds a few rows' locations, `(rows, draws)`. `probability` is inside (0, 1)."""

    def __init__(self, law: Components, response: int, probability: float, pilot: Floats) -> None:
        self._sign = -1.0 if probability > 0.5 else 1.0
        self._probability = min(probability, 1 - probability)
        self._tail = marginals.marginal(law, response, self._sign, len(pilot))
        centres = (self._slowly(pilot)[:, None] - pilot).mean(axis=0)
        sd = np.median(law.by_draw(self._tail.sds))
        half_widths = sd * _HALF_WIDTHS
        fitted = functools.cache(functools.partial(self._fitted, centres))
        widest = bisect.bisect(half_widths[:-1], False, key=lambda each: bool(fitted(each)))
        self._polynomials = fitted(half_widths[widest])

    def at(self, locations: Floats) -> Floats:
        out = np.full(len(locations), np.nan)
        if self._polynomials is None or _solve(self._polynomials, locations, out):
            unsolved = np.isnan(out)
            out[unsolved] = self._slowly(locations[unsolved])
        return out

    def _slowly(self, locations: Floats) -> Floats:
        out = np.full(len(locations), self._probability)
        marginals.evaluate(self._tail, self._sign * locations, out, True, out)
        return self._sign * out

    def _fitted(self, centres: Floats, half_width: float) -> Polynomials | None:
        points = self._sign * (centres + half_width * _NODES[:, None])
        values = marginals.by_draw(self._tail, points) / self._probability - 1
        left_out = _TO_CHEBYSHEV[_DEGREE + 1 :] @ values
        if not np.abs(left_out).sum(axis=0).mean() < _TOLERANCE:
            return None
        values -= chebyshev.chebvander(_NODES, len(_NODES) - 1)[:, _DEGREE + 1 :] @ left_out
        powers = (_TO_POWERS @ values)[: _DEGREE + 1]
        _, slope, half_curvature = powers[:3].mean(axis=1)
        if not abs(half_curvature) < abs(slope):  # the cdf is nearly flat, as between two modes
            return None
        return Polynomials(powers.astype(np.float32), centres, half_width, half_curvature / slope)


@kernel
def _solve(polynomials: Polynomials, locations: Floats, out: Floats) -> int:
    """Set `out` for the rows that stay in range, and return how many do not."""
    coefficients, centres, half_width, bend = polynomials
    draws = len(centres)
    places = np.zeros(draws, np.float32)
    unsolved = len(out)
    for i in range(len(out)):
        point = 0.0
        for s in range(draws):
            point += locations[i, s] + centres[s]
        point /= draws
        for s in range(draws):
            places[s] = (point - locations[i, s] - centres[s]) / half_width
        shift = np.float32(0.0)
        for _ in range(_MOST_STEPS):
            gap = slope = outside = np.float32(0.0)
            for s in range(draws):
                u = places[s] + shift
                derivative = coefficients[_DEGREE, s]
                value = derivative * u + coefficients[_DEGREE - 1, s]
                for k in range(_DEGREE - 1):
                    derivative = derivative * u + value
                    value = value * u + coefficients[_DEGREE - 2 - k, s]
                gap += value
                slope += derivative
                outside += np.float32(0.0) if abs(u) <= np.float32(1.0) else np.float32(1.0)
            if outside:
                break
            step = -gap / slope
            shift += np.float32(step - bend * step * step)
            if abs(gap) < _LAST_GAP * draws and abs(step) < _LAST_GAP:
                out[i] = point + half_width * shift
                unsolved -= 1
                break
    return unsolved
