"""The accuracy of an approximate law against draws from the exact one: 100 (1 − ½∫|q − p|)."""

import functools
from collections.abc import Callable
from statistics import NormalDist

import numpy as np

from onlinebayes.numerics.arrays import Floats

_BINS = 200
_FEWEST_TERMS, _MOST_TERMS = 3, 40


def accuracy_score(draws: Floats, ess: float, cdf: Callable[[Floats], Floats]) -> float:
    """From draws of p, their effective number, and the distribution function of q.

    The draws cut the line into bins of equal mass under p, whose mass under q is known exactly.
    A histogram of the difference would be mostly noise, so the difference is expanded in
    polynomials of the bins' normal scores, of which as many are kept as stand above the noise.
    With 20,000 effective draws, a perfect q scores about 99.5.
    """
    ordered = np.sort(draws)
    edges = ordered[np.arange(1, _BINS) * len(ordered) // _BINS]
    gaps = np.diff(cdf(edges) - np.searchsorted(ordered, edges) / len(ordered), prepend=0, append=0)
    terms = gaps @ _polynomials()
    noise = 1 / (_BINS * min(ess, len(ordered)))  # the variance of each term
    gains = np.cumsum(terms**2 - 3 * noise)
    kept = _FEWEST_TERMS + int(gains[_FEWEST_TERMS - 1 :].argmax())
    if gaps @ gaps - terms[:kept] @ terms[:kept] < 2 * _BINS * noise:  # or else it is too sharp
        gaps = _polynomials()[:, :kept] @ terms[:kept]
    return float(100 * max(1 - np.abs(gaps).sum() / 2, 0.0))


@functools.cache
def _polynomials() -> Floats:
    """Orthonormal over the bins, from degree one."""
    scores = np.array([NormalDist().inv_cdf((j + 0.5) / _BINS) for j in range(_BINS)])
    powers = np.polynomial.chebyshev.chebvander(scores / scores[-1], _MOST_TERMS)
    return np.linalg.qr(powers)[0][:, 1:]
