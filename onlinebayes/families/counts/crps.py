"""The continuous ranked probability score of a count: the sum over k of (F(k) − [y <= k])²."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from onlinebayes.numerics.arrays import Floats

_TAIL = 1e-5  # beyond these tails F is taken as 0 or 1, which errs by twice this share at most

# Where F is smooth, only every so many counts are visited. The stride is held to these shares of
# the count itself, for skewed laws, and of the law's whole range, for narrow ones.
_OF_THE_COUNT = 0.12
_OF_THE_RANGE = 0.025


class _Law(Protocol):
    def cdf(self, k: ArrayLike) -> Floats: ...

    def ppf(self, q: ArrayLike) -> Floats: ...


def crps(law: _Law, y: ArrayLike) -> Floats:
    """The score of each row's law for its count, to about four digits. NaN stays NaN."""
    low = law.ppf(_TAIL)
    high = law.ppf(1 - _TAIL) + 1
    seen = np.asarray(y, dtype=float)
    at_seen = law.cdf(seen)
    split = np.clip(np.floor(seen), low, high)
    widest = _OF_THE_RANGE * (high - low)
    below = _sum(lambda k: law.cdf(k) ** 2, low, split, widest)
    above = _sum(lambda k: (1 - law.cdf(k)) ** 2, split, high, widest)
    inside = (low <= seen) & (seen < high)
    return below + above + np.abs(seen - split) * np.where(inside, 2 * at_seen - 1, 1)


def _sum(term: Callable[[Floats], Floats], start: Floats, stop: Floats, widest: Floats) -> Floats:
    """Of `term(k)` for start <= k < stop, by parabolas through three counts a stride apart.

    With a stride of one that is exact. A finished row asks for the term at -1, which costs nothing.
    """
    k = np.broadcast_arrays(start, stop)[0].copy()
    total = np.zeros(k.shape)
    first = term(k)
    while (going := stop - k > 1).any():
        stride = np.minimum(_OF_THE_COUNT * k, widest).clip(1, None)
        stride = np.floor(np.minimum(stride, (stop - k) / 2)).clip(1, None)
        middle = term(np.where(going, k + stride, -1))
        last = term(np.where(going, k + 2 * stride, -1))
        simpson = stride * (first + 4 * middle + last) / 3
        ends = (first - last) / 2 + (first - 2 * middle + last) / (6 * stride)  # Euler-Maclaurin
        total += np.where(going, simpson + ends, 0)
        first = np.where(going, last, first)
        k = np.where(going, k + 2 * stride, k)
    return total + first * (stop - k)
