"""A quantile for a group that the model has not seen: that of its effect and the error together."""

from typing import NamedTuple

from onlinebayes.numerics.arrays import Floats


class ScaleCurve(NamedTuple):
    """What one variable adds to the logarithm of the errors' scale. It is linear between knots."""

    slot: int
    knots: Floats
    logs: Floats
