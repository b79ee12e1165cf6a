"""Where a wide model's fit will go with many new rows, found without products of its columns.

Rows that are frozen far from their fit must be frozen again, at a cost of rows times columns
squared. A step along their exact slope costs only rows times columns. The earlier covariance,
shrunk for the new rows, stands in for their curvature.
"""

import numpy as np

from onlinebayes.design.dense import moments, products
from onlinebayes.engines.streaming.hyperparameters import Hyperparameters
from onlinebayes.engines.streaming.likelihood import Likelihood
from onlinebayes.engines.streaming.sites import Points
from onlinebayes.numerics.lanes import LANES
from onlinebayes.posterior.gaussian import Gaussian

_MOST_STEPS = 4  # each leaves a tenth or less of the squared distance, unless the rows disagree
_LONGEST_MOVE = 1.0  # of any row's eta: a step that moves none further cannot overshoot
_TINY = 1e-300


def anticipated(
    whole: Likelihood, n_old: int, posterior: Gaussian, hyper: Hyperparameters
) -> tuple[Gaussian, Points]:
    """A guess at the fit, and its points. `posterior` fits all but the rows from `n_old` on.

    There must be no eliminated groups. The search ends within one sd in each direction.
    """
    layout, rows = whole.layout, whole.rows
    m, v = whole.points(posterior)
    leverages = whole.weights * whole.sites(hyper, (m, v))[1] * v
    freedom = leverages[:n_old].sum()
    shrinkage = (freedom + _TINY) / (leverages.sum() + _TINY)  # so that leverages add up as before
    v *= shrinkage
    new_weights = whole.weights.copy()
    new_weights[:n_old] = 0.0
    old_slope = np.zeros(layout.size)  # of the posterior's log density, where the search stands
    lanes = np.zeros((len(rows), LANES))
    for _ in range(_MOST_STEPS):
        slopes, curvatures = whole.sites(hyper, (m, v))
        lanes[:, 0] = new_weights * slopes
        slope = old_slope + products(layout, rows, lanes, None).linear[:, 0]
        direction = posterior.cov @ slope
        rise = slope @ direction
        if not shrinkage * rise > freedom:
            break
        move = moments(layout, rows, direction, None, posterior.groups)[0]
        bend = rise + (new_weights * curvatures) @ move**2
        length = min(rise / bend, _LONGEST_MOVE / np.abs(move).max())
        m += length * move
        old_slope -= length * slope
    mean = posterior.mean - posterior.cov @ old_slope
    return Gaussian(np.vstack([shrinkage * posterior.cov, mean]), posterior.groups), (m, v)
