"""The doubt in the shape of the errors' law, which is seen only through the groups' effects.

Two rows of a group show their difference, whose law is symmetric whatever theirs is. About a normal
law, the rows' information on the Hermite term of degree m is the sum of the m-th powers of all the
entries of their precision matrix. The chains take the imputed errors as if that were the identity.

A Gaussian cavity also overlooks the skew of a row's few companions. So in the share that they
cancel of its information on the skew, the skew that was found is in doubt, however many the rows.
"""

import math
from statistics import NormalDist

import numpy as np

from onlinebayes.numerics.arrays import Floats

_DEGREES = np.arange(3, 7)  # past the mean and variance, as far as the law's mixture can follow
_PRIOR_ROWS = 2.0  # on each term: a skewness then has an sd of 1.7


def shape_sds(leverages: Floats, companions: Floats, weights: Floats) -> Floats:
    """What the chains lack of each term's sd, and then the share of the skew that is in doubt.

    A row has so many `companions` in its level.
    """
    own = 1.0 - leverages
    each = np.minimum(leverages, own)  # the entry for a row and one companion is minus this
    together = np.minimum(companions * each, own)
    informations = np.array([weights @ (own**m - together * (-each) ** (m - 1)) for m in _DEGREES])
    lacking = 1.0 / (informations + _PRIOR_ROWS) - 1.0 / (weights.sum() + _PRIOR_ROWS)
    cancelled = 1.0 - informations[0] / (weights @ own**3)
    return np.append(np.sqrt(np.maximum(lacking, 0.0)), cancelled)


def shape_moves(tau: float, scale: float, errors: Floats) -> Floats:
    """Of the quantile, for a unit of each of those. The `scale` is τ (1 − τ) over the density."""
    normal = NormalDist()
    score = normal.inv_cdf(tau)
    sd = min(scale * normal.pdf(score) / (tau * (1.0 - tau)), float(errors.std()))
    heights = np.polynomial.hermite_e.hermevander(score, _DEGREES[-1])[0, _DEGREES - 1]
    by_term = sd * heights / np.sqrt([math.factorial(m) for m in _DEGREES])
    return np.append(by_term, np.quantile(errors, [tau, 1.0 - tau]).mean() - errors.mean())
