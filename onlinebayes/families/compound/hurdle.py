"""A hurdle: every zero comes from the zeros' part, and the other counts are truncated at one."""

import math

from onlinebayes.families.compound.taylor import Taylor, chained, plus
from onlinebayes.numerics.jit import inline


@inline
def truncated(count: Taylor, zero: Taylor, valued: bool) -> Taylor:
    """Given that the count is positive. `zero` is that of a count of zero."""
    odds = 1 / math.expm1(-zero.value)
    value = math.log1p(odds) if valued else 0.0
    return plus(count, 1.0, chained(zero, value, odds, odds * (1 + odds)))
