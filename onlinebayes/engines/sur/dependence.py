"""Responses that determine one another up to rounding, as shares that sum to one do."""

import math

import numpy as np

from onlinebayes.numerics.arrays import Bools, Floats

_MOST_VALUES = 256  # of a response: more would show no further digit
_MOST_DIGITS = 12  # finer rounding is lost in the arithmetic, and looks exact
_TIGHT = 0.05  # a combination's variance, over what it would be if its parts were independent
_INVOLVED = 0.01  # a smaller weight, on standardised responses, is chance


def _rounding_variances(responses: Floats) -> Floats:
    """For each column, the variance that rounding to so many decimals or digits has added."""
    return np.array([*map(_rounding_variance, responses[:: len(responses) // _MOST_VALUES + 1].T)])


def _rounding_variance(values: Floats) -> float:
    sizes = np.abs(values[np.abs(values) > 1e-100])
    if not len(sizes):
        return 0.0
    single = (sizes.astype(np.float32) == sizes).all()
    slack = sizes * (np.finfo(np.float32).eps if single else 10.0 ** -(_MOST_DIGITS + 2))
    leading = 10.0 ** np.floor(np.log10(sizes + slack))
    digits = 10.0 ** -np.arange(_MOST_DIGITS)[:, None]
    variance = 0.0
    for steps in (digits * leading.max(), digits * leading):  # fixed decimals; significant digits
        on_grid = (np.abs(sizes - steps * np.round(sizes / steps)) <= slack).all(axis=1)
        if on_grid.any():
            variance = max(variance, float(np.mean(steps[on_grid.argmax()] ** 2)) / 12)
    return variance


def dependent_to_rounding(covariance: Floats, responses: Floats, freedom: float) -> Bools:
    """The responses in a combination whose residuals are no larger than rounding alone makes them.

    `covariance` is the residuals', with so many degrees of `freedom`. A response that is merely
    coarse, such as a rare yes or no, makes no such combination: the parts must nearly cancel, and
    one of them must vary by more than its rounding step, which some rows of the `responses` show.
    """
    variances = covariance.diagonal().clip(1e-300)
    correlation = covariance / np.outer(np.sqrt(variances), np.sqrt(variances))
    if np.linalg.eigvalsh(correlation)[0] >= _TIGHT:
        return np.zeros(len(variances), bool)
    rounding = _rounding_variances(responses)
    # A sum of rounding errors has a kurtosis of up to 4: allow four standard errors of a variance.
    allowance = 1.25 + 4 * math.sqrt(3 / max(freedom, 1))
    shares = rounding / np.maximum(variances, rounding)
    excess, weights = np.linalg.eigh(correlation - allowance * np.diag(shares))
    tight = np.einsum("ik,ij,jk->k", weights, correlation, weights) < _TIGHT
    involved = (np.abs(weights[:, (excess < 0) & tight]) > _INVOLVED).any(axis=1)
    return involved & (involved & (variances > 12 * rounding)).any()
