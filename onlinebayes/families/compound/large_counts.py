"""The upper tail at a large count of a nearly Poisson law, whose log mean is normal.

The count reaches y when the log mean passes a threshold, which is log y give or take a little. That
threshold is nearly normal too, so their difference needs only a correction for its skewness.
"""

import math

from onlinebayes.families.compound.family import LINEAR, Form, shape_of
from onlinebayes.numerics.jit import leaf
from onlinebayes.numerics.special import LOG_TWO_PI

# The tail is right to 1e-6 for a threshold with so small a variance, and so far from the centre.
_LARGEST_VARIANCE = 4e-5
_LARGEST_SCORE = 4.0


@leaf
def upper_tail(form: Form, y: float, log_kappa: float, m: float, v: float) -> tuple[float, float]:
    """P(count >= y), and how far such a count raises the log mean on average.

    The first is zero where this method does not serve.
    """
    if y * _LARGEST_VARIANCE < 1:
        return 0.0, 0.0
    centre = math.log(y)
    of_count = 1 / y
    of_shape = 1 / shape_of(form, centre, log_kappa)
    variance = of_count + of_shape
    centre += (of_shape - of_count) / 2
    third_moment = of_shape**2 - of_count**2
    if form[0] == LINEAR:  # the shape rises with the threshold
        centre -= of_shape / 2
        third_moment -= 3 * variance * of_shape
    sd = math.sqrt(variance + v)
    score = (m - centre) / sd
    if not (variance < _LARGEST_VARIANCE and abs(score) < _LARGEST_SCORE):
        return 0.0, 0.0
    score -= third_moment / sd**3 * (score * score - 1) / 6
    tail = 0.5 * math.erfc(-score / math.sqrt(2))
    return tail, v / sd * math.exp(-(score * score + LOG_TWO_PI) / 2) / tail
