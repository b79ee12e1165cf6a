"""Whether a normal law can stand for the posterior.

A row's log-likelihood bends over about a unit of each predictor. So it is nearly quadratic over the
posterior if the predictor's variance is small.
"""

import numpy as np

from onlinebayes.families.compound.family import INFLATED, Form
from onlinebayes.families.compound.taylor import ZERO
from onlinebayes.numerics.arrays import Floats

# Up to these variances of the log mean, log kappa and a hurdle's logit, sds are right to about 4%.
_SURE_VARIANCES = 0.15, 0.02, 0.15
_SURE_OF_EXTRA_ZEROS = 0.02  # their likelihood levels off as their logit falls
_FELT_LEVERAGE = 0.3  # doubtful rows that add up to less do not decide any one coefficient


def doubts(form: Form, variances: Floats) -> Floats:
    """The variances of each row's predictors, over the largest that a normal law can bear."""
    sure = np.array(_SURE_VARIANCES)
    if form[1] == INFLATED:
        sure[ZERO] = _SURE_OF_EXTRA_ZEROS
    return variances / sure


def is_nearly_normal(form: Form, variances: Floats, informations: Floats) -> bool:
    """Given the variance of each row's predictors, and what the row tells of each."""
    leverages = np.einsum("ik,ik->k", informations, variances * (doubts(form, variances) > 1))
    return bool(leverages.max() < _FELT_LEVERAGE)
